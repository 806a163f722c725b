"""The target API, the network that targets make, and its file."""
