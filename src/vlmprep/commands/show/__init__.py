"""`vlmprep show`: samples, as the model gets them."""
