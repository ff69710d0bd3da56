"""`vlmprep curate`: a job whose rows are the samples of finished datasets."""
