"""Proving a dataset against the training encoders."""
