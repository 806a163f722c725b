"""One optimizer update: forward and backward over its micro-batches, then the step."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from uer.data.batch import Batch
from uer.data.ranges import derive_seed
from uer.distributed.parallel import Parallel, Sharding
from uer.distributed.world import World
from uer.kernels.precision import autocast
from uer.model.network import Network
from uer.optim.loss_scaling import LossScaler
from uer.optim.optimization import Optimization
from uer.training.tally import Tally


class Updater:
    def __init__(
        self,
        network: Network,
        optimization: Optimization,
        world: World,
        precision: str,
        sharding: Sharding = "none",
    ) -> None:
        self.network, self.world, self.precision = network, world, precision
        self.params, self.clipping = network.trainable(), optimization.clipping
        self.parallel = Parallel(network, world, sharding)
        groups = optimization.parameter_groups(self.params)
        self.optimizer = self.parallel.optimizer(groups, optimization.build)
        self.scaler = LossScaler(world.device, enabled=precision == "fp16")

    def backward(self, batches: Sequence[Batch], counts: Mapping[str, float], seed: int) -> Tally:
        """Leaves the gradient of the mean loss. `counts` are of all micro-batches and ranks."""
        tally, world = Tally(), self.world
        self.network.zero_grad()
        for index, batch in enumerate(batches):
            world.generator.manual_seed(derive_seed(seed, world.rank * len(batches) + index))
            is_last = index == len(batches) - 1
            with contextlib.nullcontext() if is_last else self.parallel.no_sync():
                with autocast(world.device, self.precision), world.sharing_a_batch():
                    terms = self.parallel.wrapped(batch.to(world.device))
                # DDP averages gradients over the ranks, so times their number gives the sum.
                losses = [
                    term.loss.float() * (term.weight * world.size / max(counts[name], 1))
                    for name, term in terms.items()
                ]
                (torch.stack(losses).sum() * self.scaler.scale).backward()
            tally.add(terms, batch.counts)
        self.network.require_gradients()
        return tally

    def step(self, learning_rate: float) -> Tensor:
        """Returns the gradient's norm. If that is not finite, every rank skips the step."""
        grads = [param.grad for param in self.params.values() if param.grad is not None]
        norm = self.clipping.apply(grads, self.scaler.scale)
        failed = ~norm.isfinite()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["rate_scale"]
        local = self.parallel.local(self.optimizer)
        if not norm.is_cpu and getattr(local, "_step_supports_amp_scaling", False):
            local.found_inf = failed.float()  # It skips on the device, so the host need not wait.
            self.optimizer.step()
        elif not failed:
            self.optimizer.step()
        self.scaler.record(failed)
        return norm

    def state(self) -> dict[str, Any]:
        """Every rank must call this. The result is whole on rank 0."""
        return {
            "optimizer": self.parallel.full_optimizer_state(self.optimizer)
        } | self.scaler.state()

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self.parallel.load_optimizer_state(self.optimizer, checkpoint["optimizer"])
        self.scaler.restore(checkpoint)
