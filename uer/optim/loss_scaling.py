"""Counts the updates whose gradient was not finite, and scales fp16's loss so that few are."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

FIRST_LOSS_SCALE = 2.0**14
STEPS_BEFORE_DOUBLING = 1000


class LossScaler:
    """Its counters are tensors on the device, so that an update never makes the host wait."""

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self.enabled = enabled
        self.skipped = torch.zeros((), device=device)
        self.failed_in_a_row = torch.zeros((), device=device)
        self.passed_in_a_row = torch.zeros((), device=device)
        self.loss_scale = torch.full((), FIRST_LOSS_SCALE, device=device)

    @property
    def scale(self) -> Tensor | float:
        return self.loss_scale if self.enabled else 1.0

    def record(self, failed: Tensor) -> None:
        self.skipped.add_(failed)
        self.failed_in_a_row.add_(1).mul_(failed)
        if self.enabled:
            self.passed_in_a_row.add_(1).mul_(~failed)
            doubles = self.passed_in_a_row % STEPS_BEFORE_DOUBLING == 0
            self.loss_scale.mul_(torch.where(failed, 0.5, torch.where(doubles, 2.0, 1.0)))

    def counters(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def state(self) -> dict[str, float]:
        return {name: counter.item() for name, counter in self.counters().items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        for name, counter in self.counters().items():
            counter.fill_(state[name])
