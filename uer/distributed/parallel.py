"""How the processes of a run share one network and its optimizer."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from uer.distributed.world import World

Sharding = Literal["none", "optimizer"]
OptimizerState = dict[str, dict[str, Any]]
"""By parameter name, so that it loads under any sharding."""


class Parallel:
    """Every rank must call each method, since it may need a part from all of them."""

    def __init__(
        self,
        network: nn.Module,
        world: World,
        sharding: Sharding = "none",
        forward: nn.Module | None = None,
    ) -> None:
        """`wrapped` calls `forward`, which holds the network, or else the network itself."""
        self.network, self.world = network, world
        self.shards_optimizer = sharding == "optimizer" and world.size > 1
        self.wrapped: Any = forward or network
        if world.size > 1:
            self.wrapped = DistributedDataParallel(self.wrapped, gradient_as_bucket_view=True)

    def no_sync(self) -> contextlib.AbstractContextManager[Any]:
        """Inside it, gradients accumulate on each rank and are not yet averaged."""
        return self.wrapped.no_sync() if self.world.size > 1 else contextlib.nullcontext()

    def optimizer(
        self, groups: list[dict[str, Any]], build: Callable[[list[dict[str, Any]]], Optimizer]
    ) -> Optimizer:
        if not self.shards_optimizer:
            return build(groups)
        with warnings.catch_warnings(action="ignore"):  # The import warns about TorchScript.
            from torch.distributed.optim import ZeroRedundancyOptimizer

        return ZeroRedundancyOptimizer(groups, build)  # type: ignore[arg-type]

    def local(self, optimizer: Any) -> Any:
        """The optimizer that holds this rank's share of the state."""
        return optimizer.optim if self.shards_optimizer else optimizer

    def full_weights(self) -> dict[str, Tensor]:
        """On rank 0, the whole state dict on the CPU. Tied weights are one tensor."""
        weights = self.network.state_dict(keep_vars=True) if self.world.rank == 0 else {}
        copies = {tensor: tensor.detach().cpu() for tensor in set(weights.values())}
        return {name: copies[tensor] for name, tensor in weights.items()}

    def full_optimizer_state(self, optimizer: Optimizer) -> OptimizerState:
        """On rank 0, all of it on the CPU."""
        if self.world.rank > 0 and not self.shards_optimizer:
            return {}
        local = self.local(optimizer).state
        own = {
            name: _with_tensors(local[param], Tensor.cpu)
            for name, param in self.network.named_parameters()
            if param in local
        }
        shares = self.world.gather_on_first(own) if self.shards_optimizer else [own]
        return {name: state for share in shares for name, state in share.items()}

    def load_optimizer_state(self, optimizer: Optimizer, stored: OptimizerState) -> None:
        local = self.local(optimizer)
        name_of = {param: name for name, param in self.network.named_parameters()}
        names = [name_of[param] for group in local.param_groups for param in group["params"]]
        # Cloned, or the checkpoint file would stay mapped, and so on disk, for the whole run.
        state = {
            index: _with_tensors(stored[name], Tensor.clone)
            for index, name in enumerate(names)
            if name in stored
        }
        local.load_state_dict(local.state_dict() | {"state": state})


def _with_tensors(state: Mapping[str, Any], change: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    return {key: change(v) if isinstance(v, Tensor) else v for key, v in state.items()}
