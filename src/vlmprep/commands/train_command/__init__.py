"""`vlmprep train-command`."""
