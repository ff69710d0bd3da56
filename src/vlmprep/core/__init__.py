"""What all other packages share: the sample, its problems, errors and processes."""
