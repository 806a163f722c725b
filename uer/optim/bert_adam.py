"""BertAdam: Adam without bias correction, with decoupled weight decay.

m = b1 m + (1 - b1) g      v = b2 v + (1 - b2) g^2      p -= lr (m / (sqrt(v) + eps) + decay p)
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from uer.optim.adam import AdamBase, Group, fused_adamw

# At so late a step, Adam's bias corrections are exactly 1.
LATE_STEP = 1e30


class BertAdam(AdamBase):
    """With `fused`, one pass over memory does the whole update."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        fused: bool = True,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
        self.fused = fused

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.groups():
            (self.update if self.fused else self.plain_update)(group, self.found_inf)

    @staticmethod
    def plain_update(group: Group, found_inf: Tensor | None) -> None:
        if found_inf:
            return
        params, grads, m, v, _, lr, (beta1, beta2), eps, weight_decay, _ = group
        torch._foreach_lerp_(m, grads, 1 - beta1)
        torch._foreach_mul_(v, beta2)
        torch._foreach_addcmul_(v, grads, grads, 1 - beta2)
        denominators = torch._foreach_sqrt(v)
        torch._foreach_add_(denominators, eps)
        torch._foreach_mul_(params, 1 - float(lr) * weight_decay)
        torch._foreach_addcdiv_(params, m, denominators, -float(lr))

    @staticmethod
    def update(group: Group, found_inf: Tensor | None) -> None:
        """Without its bias corrections, AdamW computes exactly `plain_update`."""
        late = group.params[0].new_full((), LATE_STEP, dtype=torch.float32)
        fused_adamw(group._replace(steps=[late] * len(group.params)), found_inf)
