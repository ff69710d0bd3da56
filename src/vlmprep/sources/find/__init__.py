"""From what the user typed to the files that hold rows, with their subsets and splits."""
