"""UER-py's flags, checkpoints and datasets, from its generations of 2019 and 2024."""
