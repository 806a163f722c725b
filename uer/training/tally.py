"""Running sums of losses, which stay on the device until a report."""

import collections
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uer.data.batch import Batch
from uer.distributed.world import World
from uer.model.target import Trainer
from uer.nn.losses import Term

Terms = tuple[tuple[str, bool], ...]
"""Each term's name, and whether it counts right answers."""


class TermSums(NamedTuple):
    terms: Terms
    sums: Tensor
    """A row for each term: its weighted loss, its loss, its count, and its right answers."""


def term_sums(scores: Mapping[str, Term], batch: Batch) -> TermSums:
    sums = []
    for term, (loss, correct, weight, _) in scores.items():
        loss = loss.detach().double()
        right = torch.zeros_like(loss) if correct is None else correct.detach().double()
        sums += [loss * weight, loss, batch.scored(term).sum(dtype=torch.float64), right]
    terms = tuple((name, term.correct is not None) for name, term in scores.items())
    return TermSums(terms, torch.stack(sums).view(len(scores), -1))


class Tally:
    def __init__(self) -> None:
        self.sums: dict[Terms, Tensor] = {}

    def add(self, more: TermSums) -> None:
        """Keeps no reference to `more`, which the next replay of a CUDA graph overwrites."""
        self.sums[more.terms] = self.sums.get(more.terms, 0) + more.sums

    def merge(self, other: "Tally", provided: Tensor) -> None:
        """`provided` stays a tensor, so that the host does not wait for it."""
        for terms, sums in other.sums.items():
            self.add(TermSums(terms, torch.where(provided, sums, 0)))

    def by_term(self) -> list[tuple[str, list[float]]]:
        return [
            (term, row if has_accuracy else row[:-1])
            for terms, sums in self.sums.items()
            for (term, has_accuracy), row in zip(terms, sums.tolist(), strict=True)
        ]

    def metrics(self, world: World, trainers: Iterable[Trainer]) -> dict[str, float]:
        """Means over all processes. A term that counted nothing adds zero."""
        totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(1))
        for part in world.all_gather(self.by_term()):
            for term, sums in part:
                totals[term] = totals[term] + sums
        metrics = {"loss": 0.0 if any(sums[2] for sums in totals.values()) else float("nan")}
        for term, (weighted, loss, count, *correct) in totals.items():
            metrics["loss"] += float(weighted / max(count, 1))
            metrics[f"loss_{term}"] = float(loss / max(count, 1))
            if correct:
                metrics[f"acc_{term}"] = float(correct[0] / max(count, 1))
        for trainer in trainers:
            metrics |= {name: float(value) for name, value in trainer.metrics(metrics).items()}
        return metrics
