"""A run's optimizer and clipping, as its settings choose them."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from uer.optim.clipping import Clipping
from uer.registry import OPTIMIZERS
from uer.settings import Settings, option, values_of


@dataclass
class OptimizerOptions:
    """Optimizer"""

    optimizer: str = option("bertadam", "bertadam, adamw, lamb, muon, or one from a plugin")
    weight_decay: float = option(0.01, "for matrices; biases and norms have none", minimum=0)
    embedding_rate_scale: float = option(
        1.0, "multiplies the learning rate of the word embeddings", minimum=0
    )


class Optimization:
    def __init__(self, settings: Settings) -> None:
        self.common, self.clipping = settings.take(OptimizerOptions), settings.take(Clipping)
        self.factory = OPTIMIZERS[self.common.optimizer]
        self.options = settings.take(self.factory.Options)
        self.values = values_of(self.common, self.clipping, self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as plain values, since a plugin's classes may have no importable name."""
        return Optimization, (Settings(self.values),)

    def parameter_groups(self, params: Mapping[str, Tensor]) -> list[dict[str, Any]]:
        """Each group's learning rate is the schedule's, times its `rate_scale`."""
        members = collections.defaultdict(list)
        for name, param in params.items():
            decay = self.common.weight_decay if param.dim() > 1 else 0.0
            is_words = name.endswith("embedding.word.weight")
            scale = self.common.embedding_rate_scale if is_words else 1.0
            is_matrix = param.dim() == 2 and name.rpartition(".")[2].startswith("weight")
            is_hidden = self.factory.separates_hidden and is_matrix and ".layers." in name
            members[decay, scale, is_hidden].append(param)
        return [
            {
                "params": group,
                "weight_decay": decay,
                "lr": 0.0,
                "rate_scale": scale,
                "is_hidden": is_hidden,
            }
            for (decay, scale, is_hidden), group in members.items()
        ]

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return self.factory.build(groups, self.options)
