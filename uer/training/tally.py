"""Running sums of losses, which stay on the device until a report."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from uer.distributed.world import World
from uer.model.target import Trainer
from uer.nn.losses import Term


class Tally:
    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        """For each term: its weighted loss, its loss, its count and any count of right answers."""

    def add(self, scores: Mapping[str, Term], counts: Mapping[str, int]) -> None:
        for term, (loss, correct, weight, _) in scores.items():
            loss = loss.detach().double()
            sums = [loss * weight, loss, loss.new_full((), counts[term])]
            self._add(
                term, torch.stack(sums if correct is None else [*sums, correct.detach().double()])
            )

    def merge(self, other: "Tally", unless: Tensor) -> None:
        """`unless` stays a tensor, so that the host does not wait for it."""
        for term, sums in other.sums.items():
            self._add(term, torch.where(unless, 0, sums))

    def _add(self, term: str, sums: Tensor) -> None:
        self.sums[term] = self.sums[term] + sums if term in self.sums else sums

    def metrics(self, world: World, trainers: Iterable[Trainer]) -> dict[str, float]:
        """Means over all processes. A term that counted nothing adds zero."""
        totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(1))
        for part in world.all_gather({term: sums.tolist() for term, sums in self.sums.items()}):
            for term, sums in part.items():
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
