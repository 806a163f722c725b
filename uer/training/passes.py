"""The forward and backward passes of one update, on any route."""

import contextlib
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from uer.data.batch import Batch
from uer.data.ranges import derive_seed
from uer.data.shapes import Shapes
from uer.distributed.parallel import Parallel
from uer.kernels.compiler import compiled, forget
from uer.kernels.precision import DTYPES, autocast
from uer.model.network import Network
from uer.training.fast_layers import Compiling, FastLayers
from uer.training.routes import EAGER, Route
from uer.training.tally import Tally, TermSums, term_sums


class Pass(nn.Module):
    """From a micro-batch to its share of the update's loss. This is what DDP wraps.

    Given `shapes`, a route that compiles does so for the whole pass, and needs padded batches.
    """

    def __init__(
        self,
        network: Network,
        precision: str,
        route: Route = EAGER,
        shapes: Shapes | None = None,
        recompute: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.precision, self.route = network, precision, route
        self.device, self.params = network.encoder.device, list(network.trainable().values())
        self.shapes = shapes if route.compiles else None
        compiling: Compiling = "whole" if self.shapes else "layers" if route.compiles else None
        # An eager CPU has faster kernels of its own, which cast as they go.
        casts_once = precision != "fp32" and (route.compiles or self.device.type != "cpu")
        is_half = casts_once and "half_weights" not in route.switched_off
        half = DTYPES[precision] if is_half else None
        self.layers = FastLayers(network, compiling, recompute, half)
        self.score = self._score
        if self.shapes:
            forget(Pass._score)  # An earlier run in this process may have had recurrent layers.
            self.score = compiled(self._score, graphs=route.replays)

    def forward(
        self, batch: Batch, shares: dict[str, Tensor], scale: Tensor | float
    ) -> tuple[Tensor, TermSums]:
        with self.layers.installed():
            return self.score(batch, shares, scale)

    def _score(
        self, batch: Batch, shares: dict[str, Tensor], scale: Tensor | float
    ) -> tuple[Tensor, TermSums]:
        with autocast(self.device, self.precision):
            terms = self.network(batch)
        losses = [term.loss.float() * (shares[name] * term.weight) for name, term in terms.items()]
        return torch.stack(losses).sum() * scale, term_sums(terms, batch)


def backpropagate(
    forward: Pass,
    parallel: Parallel,
    batches: Sequence[Batch],
    counts: Mapping[str, float],
    seed: int,
    scale: Tensor | float = 1.0,
) -> Tally:
    """Leaves the gradient of the mean loss. `counts` are of all micro-batches and ranks."""
    tally, world = Tally(), parallel.world
    _clear_gradients(forward.params, in_place=bool(forward.shapes) and len(batches) > 1)
    forward.layers.refresh()
    # DDP averages gradients over the ranks, so times their number gives the sum.
    shares = {
        name: torch.full((), world.size / max(count, 1), device=world.device)
        for name, count in counts.items()
    }
    for index, batch in enumerate(batches):
        if forward.route.replays:
            torch.compiler.cudagraph_mark_step_begin()
        for generator in {world.generator, torch.default_generator}:
            generator.manual_seed(derive_seed(seed, world.rank * len(batches) + index))
        is_last = index == len(batches) - 1
        with contextlib.nullcontext() if is_last else parallel.no_sync():
            with world.sharing_a_batch():
                loss, sums = parallel.wrapped(batch, shares, scale)
            loss.backward()
        tally.add(sums)
    return tally


def _clear_gradients(params: Sequence[Tensor], in_place: bool) -> None:
    """A gradient that a CUDA graph gave is overwritten by its next replay, so cannot hold a sum."""
    for param in params:
        if not in_place:
            param.grad = None
        elif param.grad is None:
            param.grad = torch.empty_like(param)
    if in_place:
        torch._foreach_zero_([param.grad for param in params if param.grad is not None])
