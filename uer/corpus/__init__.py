"""From users' corpus files to a dataset."""
