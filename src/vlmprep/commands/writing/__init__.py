"""The job of writing a dataset, which the converters and `curate` share."""
