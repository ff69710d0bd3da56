"""The launch that `vlmprep train-command` prints."""
