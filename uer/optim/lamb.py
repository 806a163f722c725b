"""LAMB (You et al., 2020): Adam's direction, scaled for each tensor to the size of its weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from uer.optim.moments import advance_moments

MAX_TRUST_RATIO = 10.0


class Lamb(torch.optim.Optimizer):
    """With u = m^ / (sqrt(v^) + eps) + decay p, the update is p -= lr min(|p| / |u|, 10) u."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if params := [param for param in group["params"] if param.grad is not None]:
                updates = self._adam_updates(params, group)
                torch._foreach_mul_(updates, _trust_ratios(params, updates).unbind())
                torch._foreach_add_(params, updates, alpha=-group["lr"])

    def _adam_updates(self, params: list[Tensor], group: dict[str, Any]) -> tuple[Tensor, ...]:
        m, v = advance_moments(self, params, group["betas"])
        for param in params:
            self.state[param]["updates"] = self.state[param].get("updates", 0) + 1
        steps = [self.state[param]["updates"] for param in params]
        beta1, beta2 = group["betas"]
        denominators = torch._foreach_sqrt(torch._foreach_div(v, [1 - beta2**n for n in steps]))
        torch._foreach_add_(denominators, group["eps"])
        updates = torch._foreach_div(m, [1 - beta1**n for n in steps])
        torch._foreach_div_(updates, denominators)
        torch._foreach_add_(updates, params, alpha=group["weight_decay"])
        return updates


def _trust_ratios(params: list[Tensor], updates: tuple[Tensor, ...]) -> Tensor:
    param_norms = torch.stack(torch._foreach_norm(params))
    update_norms = torch.stack(torch._foreach_norm(updates))
    ratios = torch.where((param_norms > 0) & (update_norms > 0), param_norms / update_norms, 1)
    return ratios.clamp(max=MAX_TRUST_RATIO)
