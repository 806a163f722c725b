"""Applies a trained model to new texts."""
