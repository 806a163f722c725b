"""The built-in encoders."""

from uer.nn.encoders import gated_cnn, recurrent, transformer

__all__ = ["gated_cnn", "recurrent", "transformer"]
