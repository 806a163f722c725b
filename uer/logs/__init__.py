"""A run's figures: as lines of metrics.jsonl, on the terminal and in TensorBoard."""
