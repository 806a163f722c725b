"""Turns gradients into new weights: clipping, the optimizer and loss scaling, compiled as one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uer.distributed.parallel import Parallel
from uer.kernels.compiler import compiled, mark_lasting
from uer.optim.adam import Group
from uer.optim.loss_scaling import LossScaler
from uer.optim.optimization import Optimization
from uer.optim.scaling import is_finite
from uer.training.routes import Route


class Stepper:
    def __init__(
        self, parallel: Parallel, optimization: Optimization, precision: str, route: Route
    ) -> None:
        params = {name: p for name, p in parallel.network.named_parameters() if p.requires_grad}
        self.params, self.clipping = list(params.values()), optimization.clipping
        groups = optimization.parameter_groups(params)
        self.optimizer: Any = parallel.optimizer(groups, optimization.build)
        self.local = parallel.local(self.optimizer)
        self.device = parallel.world.device
        self.scaler = LossScaler(self.device, enabled=precision == "fp16")
        self.compiled: Callable[[list[Group]], Tensor] | None = None
        # cuDNN keeps an RNN's weights in one block, which the compiler of torch 2.11 would corrupt.
        lie_apart = len({param.untyped_storage() for param in self.params}) == len(self.params)
        is_plain = optimization.factory.compilable and not parallel.shards_optimizer
        if route.compiles and is_plain and lie_apart:
            self.update_group = self.local.update
            self.compiled = compiled(self._update_groups, graphs=route.replays)
        self.has_stepped = False

    def step(self, learning_rate: float) -> Tensor:
        """Returns the gradient's norm. If that is not finite, every rank skips the step."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["rate_scale"]
        if not self.compiled:
            return self._update()
        groups = [
            group._replace(lr=torch.full((), group.lr, device=self.device))
            for group in self.optimizer.groups()
        ]
        if not self.has_stepped:
            self.has_stepped = True
            mark_lasting(self.scaler.counters().values())
            # Not the gradients: DDP moves them, perhaps to addresses that kernels cannot assume.
            for group in groups:
                mark_lasting([*group.m, *group.v, *group.steps])
        with torch.no_grad():
            return self.compiled(groups).clone()  # The next replay overwrites the original.

    def _update(self) -> Tensor:
        grads = [param.grad for param in self.params if param.grad is not None]
        _, norm = self.clipping.apply(grads, self.scaler.scale)
        failed = ~is_finite(norm)
        if not norm.is_cpu and getattr(self.local, "_step_supports_amp_scaling", False):
            # It skips on the device, so the host need not wait.
            self.local.found_inf = failed.float()
            self.optimizer.step()
        elif not failed:
            self.optimizer.step()
        self.scaler.record(failed)
        return norm

    def _update_groups(self, groups: list[Group]) -> Tensor:
        """`_update`, on tensors alone, since the compiler cannot follow an Optimizer."""
        grads, norm = self.clipping.apply(
            [g for each in groups for g in each.grads], self.scaler.scale
        )
        failed, remaining = ~is_finite(norm), iter(grads)
        for group in groups:
            clipped = group._replace(grads=[next(remaining) for _ in group.grads])
            self.update_group(clipped, failed.float())
        self.scaler.record(failed)
        return norm
