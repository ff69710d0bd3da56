"""Model families, what each trainer makes of a sample, recipes and launches."""
