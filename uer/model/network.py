"""The one module that is trained: an encoder and the Loss of each target."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import nn

from uer.data.batch import Batch
from uer.errors import UerError
from uer.model.target import Trainer
from uer.nn.encoder import Encoder
from uer.nn.losses import Term


class Network(nn.Module):
    def __init__(
        self, encoder: Encoder, trainers: dict[str, Trainer], weights: Sequence[float]
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.loss = nn.ModuleDict({name: trainer.loss for name, trainer in trainers.items()})
        self.trainers, self.weights = list(trainers.values()), weights

    def forward(self, batch: Batch) -> dict[str, Term]:
        if len(self.trainers) == 1:
            results = [self.trainers[0].forward(batch)]
        else:
            hidden = self.encoder.read(batch)
            results = [trainer.loss(hidden, batch) for trainer in self.trainers]
        scores = {}
        for terms, weight in zip(results, self.weights, strict=True):
            if not isinstance(terms, dict):
                raise UerError("A Loss must return a dict from each term's name to its sum.")
            for name, term in terms.items():
                term = term if isinstance(term, Term) else Term(term)
                if term.loss.dim():
                    raise UerError(f"The term {name!r} must be one number: call .sum() on it.")
                scores[name] = Term(term.loss, term.correct, term.weight * weight, term.guesses)
        if scores.keys() != batch.labels.keys():
            raise UerError(
                f"The Loss returned the terms {sorted(scores)}, but the examples predict "
                f"{sorted(batch.labels)}. Use the same names in both."
            )
        return scores

    def train(self, mode: bool = True) -> Self:
        """A frozen network inside a Loss, such as a teacher, never uses dropout."""
        super().train(mode)
        for part in (part for loss in self.loss.values() for part in loss.children()):
            if (params := list(part.parameters())) and not any(p.requires_grad for p in params):
                part.eval()
        return self

    @torch.no_grad()
    def after_update(self, progress: float) -> None:
        for trainer in self.trainers:
            trainer.after_update(progress)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: param for name, param in self.named_parameters() if param.requires_grad}

    def require_gradients(self) -> None:
        """DDP would otherwise wait forever for the missing ones, or let the ranks drift apart."""
        if unused := [name for name, param in self.trainable().items() if param.grad is None]:
            more = f" and {len(unused) - 3} more" if len(unused) > 3 else ""
            raise UerError(
                f"No gradient reached {', '.join(unused[:3])}{more}. Use each parameter in every "
                "batch, or freeze it with requires_grad_(False)."
            )
