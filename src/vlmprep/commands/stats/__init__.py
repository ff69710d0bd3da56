"""Token counts and verdicts of a whole dataset, and which budget to choose."""
