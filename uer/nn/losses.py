"""What a Loss returns, and cross-entropy in that form."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class Term(NamedTuple):
    """Sums over a term's labels. The loop divides them by the count of the whole update."""

    loss: Tensor
    correct: Tensor | None = None
    weight: float = 1.0
    """The term's weight in the total loss. It is reported unweighted."""
    guesses: Tensor | None = None
    """The model's answer for each label, which `Trainer.evaluate` receives."""


def cross_entropy(logits: Tensor, labels: Tensor) -> Term:
    loss = F.cross_entropy(logits.float(), labels, reduction="sum")
    guesses = logits.argmax(-1)
    return Term(loss, (guesses == labels).sum(), guesses=guesses)
