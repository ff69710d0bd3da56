"""The format on disk, and reading any finished dataset."""
