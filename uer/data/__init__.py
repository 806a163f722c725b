"""Corpus readers, the dataset file, examples and batches."""
