"""What a sample costs, and what the trainer does with it."""
