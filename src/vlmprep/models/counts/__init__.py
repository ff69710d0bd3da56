"""From the stored facts of samples to their token counts."""
