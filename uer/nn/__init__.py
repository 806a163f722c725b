"""Embeddings, attention, encoders, decoders and heads, all on flat tokens."""
