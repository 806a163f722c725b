"""BERT: masked tokens and the next sentence, from one pair of texts."""

import uer
from uer.targets import mlm, nsp  # noqa: F401  (Importing registers them.)

uer.register_combination("bert", "mlm", "nsp")
