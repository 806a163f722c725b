"""The base of the built-in optimizers, and AdamW. All use torch's fused kernel for Adam.

None of them reads a value from the device, so a compiled step can include them.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor


class Group(NamedTuple):
    """All that the update of one parameter group reads and writes."""

    params: list[Tensor]
    grads: list[Tensor]
    m: list[Tensor]
    v: list[Tensor]
    steps: list[Tensor]
    lr: Tensor | float
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    is_hidden: bool = False
    """Whether these are matrices inside layers."""


class AdamBase(torch.optim.Optimizer):
    _step_supports_amp_scaling = True
    found_inf: Tensor | None = None
    """If non-zero, the step is skipped. The kernel decides that on the device."""
    moment_names: ClassVar[tuple[str, str]] = ("m", "v")
    step_name: ClassVar[str | None] = None
    """The keys of a parameter's state, which checkpoints hold."""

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

    @staticmethod
    def update(group: Group, found_inf: Tensor | None) -> None:
        raise NotImplementedError

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.groups():
            self.update(group, self.found_inf)

    def groups(self) -> list[Group]:
        """Of the parameters that have a gradient."""
        groups = []
        for settings in self.param_groups:
            if params := [param for param in settings["params"] if param.grad is not None]:
                states = [self.state[param] or self._start(param, settings) for param in params]
                m, v, steps = (
                    [state[name] for state in states if name and name in state]
                    for name in (*self.moment_names, self.step_name)
                )
                rest = (settings[name] for name in ("lr", "betas", "eps", "weight_decay"))
                group = Group(params, [param.grad for param in params], m, v, steps, *rest)
                groups.append(group._replace(is_hidden=settings.get("is_hidden", False)))
        return groups

    def first_state(self, param: Tensor, settings: dict[str, Any]) -> dict[str, Tensor]:
        state = {name: torch.zeros_like(param) for name in self.moment_names}
        if self.step_name:
            state[self.step_name] = param.new_zeros((), dtype=torch.float32)
        return state

    def _start(self, param: Tensor, settings: dict[str, Any]) -> dict[str, Tensor]:
        self.state[param] = self.first_state(param, settings)
        return self.state[param]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A stored count of steps may be a plain number, or lie on another device."""
        super().__setstate__(state)
        for param, own in self.state.items():
            if self.step_name in own:
                own[self.step_name] = torch.as_tensor(own[self.step_name]).float().to(param.device)


class AdamW(AdamBase):
    moment_names, step_name = ("exp_avg", "exp_avg_sq"), "step"

    @staticmethod
    def update(group: Group, found_inf: Tensor | None) -> None:
        count_step(group, found_inf)
        fused_adamw(group, found_inf)


def count_step(group: Group, found_inf: Tensor | None) -> None:
    taken = group.steps[0].new_ones(()) if found_inf is None else 1 - found_inf
    torch._foreach_add_(group.steps, [taken] * len(group.steps))


def fused_adamw(group: Group, found_inf: Tensor | None) -> None:
    """AdamW's update of parameters and moments, in one pass over memory."""
    params, grads, m, v, steps, lr, betas, eps, weight_decay, _ = group
    update: Any = _opaque_adamw if torch.compiler.is_compiling() else _adamw
    update(params, grads, m, v, steps, lr, *betas, eps, weight_decay, found_inf)


def _adamw(
    params: list[Tensor], grads: list[Tensor], m: list[Tensor], v: list[Tensor],
    steps: list[Tensor], lr: Tensor, beta1: float, beta2: float, eps: float, weight_decay: float,
    found_inf: Tensor | None,
) -> None:  # fmt: skip
    torch._fused_adamw_(
        params, grads, m, v, [], steps, lr=lr, beta1=beta1, beta2=beta2, eps=eps,
        weight_decay=weight_decay, amsgrad=False, maximize=False, found_inf=found_inf,
    )  # fmt: skip


# Given the kernel itself, the compiler would copy every tensor before it and after it.
_opaque_adamw = torch.library.custom_op("uer::adamw", _adamw, mutates_args=("params", "m", "v"))
