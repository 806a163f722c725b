"""BERT: masked tokens and the next sentence, from one pair of texts."""

from uer import register_combination
from uer.targets import mlm, nsp  # noqa: F401  (Importing registers them.)

register_combination("bert", "mlm", "nsp")
