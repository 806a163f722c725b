"""The dataset, and how its text becomes examples and batches."""
