"""A module for each verb. It has the Python function, the `sections` of its options, and `main`."""
