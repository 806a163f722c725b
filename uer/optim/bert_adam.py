"""BertAdam: Adam without bias correction, with decoupled weight decay.

m = b1 m + (1 - b1) g      v = b2 v + (1 - b2) g^2      p -= lr (m / (sqrt(v) + eps) + decay p)
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# At such a step, Adam's bias corrections are exactly 1.
ENDLESS_STEP = 1e30


class BertAdam(torch.optim.Optimizer):
    """Multi-tensor. With `fused`, one pass over memory does the whole update."""

    _step_supports_amp_scaling = True
    found_inf: Tensor | None = None
    """If set and non-zero, the step is skipped, and the host does not wait to learn which."""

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
        self.update = _fused_update if fused else _plain_update

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            for param in params:
                if not self.state[param]:
                    self.state[param] = {"m": torch.zeros_like(param), "v": torch.zeros_like(param)}
            if params:
                m, v = ([self.state[param][key] for param in params] for key in "mv")
                self.update(params, [param.grad for param in params], m, v, group, self.found_inf)


Tensors = list[Tensor]


def _plain_update(
    params: Tensors,
    grads: Tensors,
    m: Tensors,
    v: Tensors,
    group: dict[str, Any],
    skip: Tensor | None,
) -> None:
    if skip:
        return
    beta1, beta2 = group["betas"]
    torch._foreach_lerp_(m, grads, 1 - beta1)
    torch._foreach_mul_(v, beta2)
    torch._foreach_addcmul_(v, grads, grads, 1 - beta2)
    denominators = torch._foreach_sqrt(v)
    torch._foreach_add_(denominators, group["eps"])
    torch._foreach_mul_(params, 1 - group["lr"] * group["weight_decay"])
    torch._foreach_addcdiv_(params, m, denominators, -group["lr"])


def _fused_update(
    params: Tensors,
    grads: Tensors,
    m: Tensors,
    v: Tensors,
    group: dict[str, Any],
    skip: Tensor | None,
) -> None:
    """Without its bias corrections, torch's AdamW kernel computes exactly the plain update."""
    steps = [params[0].new_full((), ENDLESS_STEP, dtype=torch.float32)] * len(params)
    torch._fused_adamw_(
        params, grads, m, v, [], steps,
        lr=group["lr"], beta1=group["betas"][0], beta2=group["betas"][1],
        weight_decay=group["weight_decay"], eps=group["eps"],
        amsgrad=False, maximize=False, found_inf=skip,
    )  # fmt: skip
