"""From rows to a published dataset."""
