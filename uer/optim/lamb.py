"""LAMB (You et al., 2020): Adam's direction, scaled for each tensor to the size of its weights."""

from collections.abc import Iterable
from typing import Any

import torch

from uer.optim.moments import advance_moments

MOST_TRUST = 10.0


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
            params = [param for param in group["params"] if param.grad is not None]
            if not params:
                continue
            m, v = advance_moments(self, params, group["betas"])
            for param in params:
                self.state[param]["updates"] = self.state[param].get("updates", 0) + 1
            first, second = (
                [1 - beta ** self.state[param]["updates"] for param in params]
                for beta in group["betas"]
            )
            roots = torch._foreach_sqrt(torch._foreach_div(v, second))
            torch._foreach_add_(roots, group["eps"])
            updates = torch._foreach_div(torch._foreach_div(m, first), roots)
            torch._foreach_add_(updates, params, alpha=group["weight_decay"])
            sizes, lengths = (torch.stack(torch._foreach_norm(each)) for each in (params, updates))
            trust = torch.where((sizes > 0) & (lengths > 0), sizes / lengths, 1).clamp(
                max=MOST_TRUST
            )
            torch._foreach_mul_(updates, trust.unbind())
            torch._foreach_add_(params, updates, alpha=-group["lr"])
