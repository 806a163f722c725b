"""One optimizer update: forward and backward over its micro-batches, then the step."""

import collections
import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from uer.data.batch import Batch
from uer.data.ranges import derive_seed
from uer.distributed.world import World
from uer.kernels.precision import autocast
from uer.model.network import Network
from uer.optim.clipping import Clipping
from uer.registry import OPTIMIZERS
from uer.settings import Settings, option, values_of
from uer.training.tally import Tally

FIRST_LOSS_SCALE = 2.0**14
STEPS_BEFORE_DOUBLING = 1000


@dataclass
class OptimizerOptions:
    """Optimizer"""

    optimizer: str = option("bertadam", "bertadam, adamw, lamb, or one from a plugin")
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

    def build(self, params: Mapping[str, Tensor], sharded: bool) -> torch.optim.Optimizer:
        members = collections.defaultdict(list)
        for name, param in params.items():
            decay = self.common.weight_decay if param.dim() > 1 else 0.0
            is_words = name.endswith("embedding.word.weight")
            members[decay, self.common.embedding_rate_scale if is_words else 1.0].append(param)
        groups = [
            {"params": group, "weight_decay": decay, "lr": 0.0, "rate_scale": scale}
            for (decay, scale), group in members.items()
        ]
        if not sharded:
            return self.factory.build(groups, self.options)
        with warnings.catch_warnings(action="ignore"):  # The import warns about TorchScript.
            from torch.distributed.optim import ZeroRedundancyOptimizer

        return ZeroRedundancyOptimizer(groups, lambda own: self.factory.build(own, self.options))  # type: ignore[arg-type]


class Updater:
    def __init__(
        self,
        network: Network,
        optimization: Optimization,
        world: World,
        precision: str,
        sharded: bool = False,
    ) -> None:
        self.network, self.world, self.precision = network, world, precision
        self.clipping = optimization.clipping
        self.params = network.trainable()
        self.wrapped: torch.nn.Module = network
        if world.size > 1:
            self.wrapped = DistributedDataParallel(network, gradient_as_bucket_view=True)
        self.optimizer = optimization.build(self.params, sharded and world.size > 1)
        self.local: Any = getattr(self.optimizer, "optim", self.optimizer)
        self.counters = {
            name: torch.zeros((), device=world.device)
            for name in ("skipped", "failed_in_a_row", "passed_in_a_row", "loss_scale")
        }
        self.counters["loss_scale"] += FIRST_LOSS_SCALE

    @property
    def _scale(self) -> Tensor | float:
        return self.counters["loss_scale"] if self.precision == "fp16" else 1.0

    def backward(self, batches: Sequence[Batch], counts: Mapping[str, float], seed: int) -> Tally:
        """Leaves the gradient of the mean loss, by `counts` over all micro-batches and ranks."""
        tally, device = Tally(), self.world.device
        generator = (
            torch.cuda.default_generators[device.index]
            if device.type == "cuda"
            else torch.default_generator
        )
        self.network.zero_grad()
        for index, batch in enumerate(batches):
            generator.manual_seed(derive_seed(seed, self.world.rank * len(batches) + index))
            reduces = self.world.size == 1 or index == len(batches) - 1
            with contextlib.nullcontext() if reduces else self.wrapped.no_sync():  # type: ignore[operator]
                with autocast(device, self.precision), self.world.sharing_a_batch():
                    scores = self.wrapped(batch.to(device))
                # DDP takes the mean over ranks, where the sum is wanted.
                losses = [
                    score.loss.float() * (score.weight * self.world.size / max(counts[term], 1))
                    for term, score in scores.items()
                ]
                (torch.stack(losses).sum() * self._scale).backward()
            tally.add(scores, batch.counts)
        self.network.require_gradients()
        return tally

    def step(self, learning_rate: float) -> Tensor:
        """Returns the gradient's norm. If that is not finite, on every rank, nothing changes."""
        grads = [param.grad for param in self.params.values() if param.grad is not None]
        norm = self.clipping.apply(grads, self._scale)
        failed = ~norm.isfinite()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["rate_scale"]
        if not norm.is_cpu and getattr(self.local, "_step_supports_amp_scaling", False):
            self.local.found_inf = failed.float()
            self.optimizer.step()
        elif not failed:
            self.optimizer.step()
        self._count(failed)
        return norm

    def _count(self, failed: Tensor) -> None:
        counters = self.counters
        counters["skipped"].add_(failed)
        counters["failed_in_a_row"].add_(1).mul_(failed)
        if self.precision == "fp16":
            passed = counters["passed_in_a_row"].add_(1).mul_(~failed)
            grows = passed % STEPS_BEFORE_DOUBLING == 0
            counters["loss_scale"].mul_(torch.where(failed, 0.5, torch.where(grows, 2.0, 1.0)))

    def state(self) -> dict[str, Any]:
        """By parameter name, whatever the sharding. Whole only on rank 0."""
        moments = {
            name: {
                key: v.cpu() if isinstance(v, Tensor) else v
                for key, v in self.local.state[p].items()
            }
            for name, p in self.params.items()
            if p in self.local.state
        }
        if self.local is not self.optimizer:
            parts = self.world.gather_on_first(moments)
            moments = {name: state for part in parts for name, state in part.items()}
        return {"optimizer": moments} | {name: n.item() for name, n in self.counters.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        names = {param: name for name, param in self.params.items()}
        own = (names[param] for group in self.local.param_groups for param in group["params"])
        # Copies, or the checkpoint would stay mapped, and on disk, for the whole run.
        moments = {
            index: {
                k: v.clone() if isinstance(v, Tensor) else v
                for k, v in state["optimizer"][name].items()
            }
            for index, name in enumerate(own)
            if name in state["optimizer"]
        }
        self.local.load_state_dict(self.local.state_dict() | {"state": moments})
        for name, counter in self.counters.items():
            counter.fill_(state[name])
