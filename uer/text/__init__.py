"""Tokenizers, vocabulary learning and word segmentation."""
