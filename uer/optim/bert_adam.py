"""BertAdam: Adam without bias correction, with decoupled weight decay.

m = b1 m + (1 - b1) g      v = b2 v + (1 - b2) g^2      p -= lr (m / (sqrt(v) + eps) + decay p)
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from uer.optim.moments import advance_moments, grads_and_moments

# At so late a step, Adam's bias corrections are exactly 1.
LATE_STEP = 1e30


class BertAdam(torch.optim.Optimizer):
    """With `fused`, one pass over memory does the whole update."""

    _step_supports_amp_scaling = True
    found_inf: Tensor | None = None
    """If non-zero, the step is skipped. The fused update decides that on the device."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        fused: bool = True,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )
        self.fused = fused

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if params := [param for param in group["params"] if param.grad is not None]:
                (self._update_fused if self.fused else self._update)(params, group)

    def _update(self, params: list[Tensor], group: dict[str, Any]) -> None:
        if self.found_inf:
            return
        m, v = advance_moments(self, params, group["betas"])
        denominators = torch._foreach_sqrt(v)
        torch._foreach_add_(denominators, group["eps"])
        torch._foreach_mul_(params, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_addcdiv_(params, m, denominators, -group["lr"])

    def _update_fused(self, params: list[Tensor], group: dict[str, Any]) -> None:
        """Without its bias corrections, torch's AdamW kernel computes exactly `_update`."""
        steps = [params[0].new_full((), LATE_STEP, dtype=torch.float32)] * len(params)
        torch._fused_adamw_(
            params, *grads_and_moments(self, params), [], steps,
            lr=group["lr"], beta1=group["betas"][0], beta2=group["betas"][1],
            weight_decay=group["weight_decay"], eps=group["eps"],
            amsgrad=False, maximize=False, found_inf=self.found_inf,
        )  # fmt: skip
