"""One optimizer update: forward and backward over its micro-batches, then the step."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from uer.data.batch import Batch
from uer.distributed.parallel import Parallel, Sharding
from uer.distributed.world import World
from uer.optim.optimization import Optimization
from uer.training.passes import Pass, backpropagate
from uer.training.stepper import Stepper
from uer.training.tally import Tally


class Updater:
    def __init__(
        self, forward: Pass, optimization: Optimization, world: World, sharding: Sharding = "none"
    ) -> None:
        self.forward, self.network, self.world = forward, forward.network, world
        self.parallel = Parallel(self.network, world, sharding, forward)
        self.stepper = Stepper(self.parallel, optimization, forward.precision, forward.route)

    def backward(self, batches: Sequence[Batch], counts: Mapping[str, float], seed: int) -> Tally:
        """The batches are on the device, and padded if the pass has shapes."""
        scale = self.stepper.scaler.scale
        tally = backpropagate(self.forward, self.parallel, batches, counts, seed, scale)
        self.network.require_gradients()
        return tally

    def step(self, learning_rate: float) -> Tensor:
        return self.stepper.step(learning_rate)

    def state(self) -> dict[str, Any]:
        """Every rank must call this. The result is whole on rank 0."""
        optimizer = self.parallel.full_optimizer_state(self.stepper.optimizer)
        return {"optimizer": optimizer} | self.stepper.scaler.state()

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self.parallel.load_optimizer_state(self.stepper.optimizer, checkpoint["optimizer"])
        self.stepper.scaler.restore(checkpoint)
