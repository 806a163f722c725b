"""BERT: masked tokens and the next sentence, from one pair of texts."""

from uer.targets import mlm, nsp  # noqa: F401
from uer.training.target import register_combination

register_combination("bert", "mlm", "nsp")
