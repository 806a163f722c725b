"""The built-in tokenizers."""

from uer.text.tokenizers import bpe, huggingface, sentencepiece, simple, wordpiece

__all__ = ["bpe", "huggingface", "sentencepiece", "simple", "wordpiece"]
