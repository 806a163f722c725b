"""Tests a route on this device, by comparing its results with those of the plain one in fp32."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from uer.data.batch import Batch, collate
from uer.data.example import Example
from uer.data.shapes import Shapes
from uer.distributed.parallel import Parallel
from uer.distributed.world import World
from uer.model.network import Network
from uer.nn.basics import Layer
from uer.optim.optimization import Optimization
from uer.training.passes import Pass, backpropagate
from uer.training.routes import PLAIN, Route
from uer.training.stepper import Stepper

# The plain route needs far more memory, so it takes about this many tokens at a time.
SMALL_BATCH_TOKENS = 2048
# A result may be off by so many times the plain route's error in the same precision, plus a
# share of itself.
ROUNDING_FACTOR = 4
TOLERANCE = {
    "loss": {"fp32": 1e-4, "fp16": 2e-3, "bf16": 5e-3},
    "gradient": {"fp32": 2e-3, "fp16": 0.01, "bf16": 0.03},
}
# A gradient that should be zero, as that of a key's bias, counts as this share of a typical one.
SMALLEST_GRADIENT = 0.3
FEW_NUMBERS = 64
FP16_LOSS_SCALE = 2.0**8
SEARCHED_MICRO_BATCHES = 16

Results = dict[tuple[Literal["loss", "gradient"], str], Tensor]
"""The loss of each term, and the gradient of each parameter."""


@dataclass
class Trial:
    """Runs passes in this process alone. They change no weight, and leave no gradient."""

    network: Network
    precision: str
    micro_batch: Callable[[int], list[Example]]
    shapes: Shapes | None = None
    recompute: bool = False
    examples_interact: bool = False

    def new_pass(self, route: Route) -> Pass:
        return Pass(self.network, self.precision, route, self.shapes, self.recompute)

    def fault(self, forward: Pass) -> str | None:
        """How the pass goes wrong, if it does."""
        # A Loss that samples can tip the other way by chance, so a second batch must agree.
        with self._without_dropout():
            fault = self._compare(forward, 0) and self._compare(forward, 1)
        return fault or self._warm_up(forward)

    def run(self, forward: Pass, batches: Sequence[Batch], seed: int = 0) -> Results:
        """One update's passes, over micro-batches that are still on the CPU."""
        world, terms = World(device=forward.device), batches[0].labels
        counts = {term: sum(int(batch.scored(term).sum()) for batch in batches) for term in terms}
        scale = FP16_LOSS_SCALE if forward.precision == "fp16" else 1.0
        with forward.route.switches(), self._leaving_no_trace():
            tally = backpropagate(
                forward,
                Parallel(self.network, world, forward=forward),
                [batch.to(world.device) for batch in batches],
                counts,
                seed,
                torch.full((), scale, device=world.device) if scale > 1 else scale,
            )
            results: Results = {
                ("loss", term): torch.tensor(loss / max(count, 1))
                for term, (_, loss, count, *_) in tally.by_term()
            }
            for name, param in self.network.trainable().items():
                grad = torch.zeros_like(param) if param.grad is None else param.grad
                results["gradient", name] = grad / scale
        return results

    def _warm_up(self, forward: Pass) -> str | None:
        """Compiles each usual shape now, so that none fails, or stalls, in mid-run."""
        if not (shapes := forward.shapes):
            return None
        for shape in reversed(shapes.usual):  # Smaller shapes can reuse the largest one's memory.
            sample = (collate(self.micro_batch(n)) for n in range(SEARCHED_MICRO_BATCHES))
            if batch := next((each for each in sample if shapes.holds(shape, each)), None):
                # A CUDA graph's first call is eager, its second records, and the rest replay.
                seeds = range(4 if forward.route.replays else 1)
                losses = [self._loss(forward, shapes.pad(batch, shape), seed) for seed in seeds]
                if losses[1:] and _differ(*losses[:2]) and not _differ(*losses[2:]):
                    return "every replay drops the same units"
        return None

    @contextlib.contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """A pass may change buffers, such as a batch norm's statistics."""
        buffers = {name: buffer.clone() for name, buffer in self.network.named_buffers()}
        try:
            yield
        finally:
            self.network.zero_grad()
            for name, before in buffers.items():
                self.network.get_buffer(name).detach().copy_(before)

    @contextlib.contextmanager
    def _without_dropout(self) -> Iterator[None]:
        """A network without any stays as it is, so that its compiled code serves training too."""
        batch, plain, has_dropout = collate(self._small_batches(0)[0]), self.new_pass(PLAIN), True
        with contextlib.suppress(torch.OutOfMemoryError):
            has_dropout = _differ(*(self._loss(plain, batch, seed) for seed in (0, 1)))
        # Layers are fast only in training, and only then has cuDNN a backward pass.
        parts = [
            part
            for part in self.network.modules()
            if has_dropout and part.training and not isinstance(part, Layer | nn.RNNBase)
        ]
        try:
            for part in parts:
                part.training = False
            yield
        finally:
            for part in parts:
                part.training = True

    def _loss(self, forward: Pass, batch: Batch, seed: int) -> float:
        results = self.run(forward, [batch], seed)
        return sum(float(value) for (kind, _), value in results.items() if kind == "loss")

    def _small_batches(self, number: int) -> list[list[Example]]:
        examples = self.micro_batch(number)
        size = max(len(examples) * SMALL_BATCH_TOKENS // collate(examples).token_count, 1)
        size += self.examples_interact and size == 1
        return [examples[first : first + size] for first in range(0, len(examples), size)]

    def _compare(self, forward: Pass, number: int) -> str | None:
        parts = [collate(part) for part in self._small_batches(number)]
        if shapes := forward.shapes:  # The code for one shape says nothing of that for another.
            whole, largest = collate(self.micro_batch(number)), shapes.usual[-1]
            batch = shapes.pad(whole, largest if shapes.holds(largest, whole) else None)
            parts = [whole] if self.examples_interact else parts
        else:
            batch, parts = parts[0], parts[:1]
        try:
            wanted = self.run(Pass(self.network, "fp32", PLAIN, recompute=self.recompute), parts)
            # In fp32 too, where it shows how far a Loss differs from one call to the next.
            rounding = _rounding(self.run(self.new_pass(PLAIN), parts), wanted)
        except torch.OutOfMemoryError:  # Stepping down would only need more.
            warnings.warn("The fast paths are untested: the plain one does not fit.", stacklevel=1)
            return None
        for _ in range(2 * forward.route.replays):  # So a replay is judged, on other input.
            self.run(forward, [batch.with_tokens(batch.tokens.roll(1))])
        errors = _errors(self.run(forward, [batch]), wanted)

        sizes = {name: float(value.norm()) for name, value in wanted.items()}
        gradients = sorted(size for (kind, _), size in sizes.items() if kind == "gradient")
        smallest = {"loss": 1.0, "gradient": SMALLEST_GRADIENT * gradients[len(gradients) // 2]}
        for (kind, name), size in sizes.items():
            size, error = max(size, smallest[kind], 1e-30), errors[kind, name]
            allowed = (
                ROUNDING_FACTOR * rounding[kind, name] + TOLERANCE[kind][self.precision] * size
            )
            # Where the plain route itself overflows, there is nothing to compare with.
            if math.isfinite(allowed) and not error <= allowed:
                return f"the {kind} of {name} is off by {error / size:.1%}"
        return None


def optimizer_disagreement(
    optimization: Optimization, device: torch.device, precision: str, route: Route
) -> str | None:
    """A few steps on made-up tensors, one with a NaN, against the same steps on the CPU."""

    def steps(device: torch.device, route: Route) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        layers = nn.Sequential(nn.Linear(24, 16), nn.Linear(16, 24), nn.Linear(24, 16))
        network = nn.ModuleDict({"stack": nn.ModuleDict({"layers": layers})})
        start = torch.randn(sum(p.numel() for p in layers.parameters()), generator=generator)
        nn.utils.vector_to_parameters(start, layers.parameters())
        for param in layers.parameters():
            param.data = param.data.to(device, copy=True)
        params = list(layers.parameters())
        stepper = Stepper(Parallel(network, World(device=device)), optimization, precision, route)
        grads = [torch.empty_like(param) for param in params]
        for param, grad in zip(params, grads, strict=True):
            param.grad = grad
        for step, size in enumerate([1, 0.01, 10, math.nan, 0.1]):
            if route.replays:
                torch.compiler.cudagraph_mark_step_begin()
            for grad in grads:
                grad.copy_(torch.randn(grad.shape, generator=generator) * size)
                grad.mul_(stepper.scaler.scale)
            stepper.step(0.01 * (step + 1))
        return nn.utils.parameters_to_vector(params).detach().cpu() - start

    wanted = steps(torch.device("cpu"), PLAIN)
    error = float((steps(device, route) - wanted).norm() / wanted.norm())
    # Muon multiplies matrices in half precision.
    tolerance = 0.05 if optimization.factory.separates_hidden else 1e-3
    return None if error < tolerance else f"the optimizer's steps are off by {error:.1%}"


def _differ(first: float, second: float) -> bool:
    return not math.isclose(first, second, rel_tol=1e-7)


def _rounding(plain: Results, wanted: Results) -> dict[Any, float]:
    """A few numbers can be near exact by luck, so a short bias takes on its weight's error."""
    errors = _errors(plain, wanted)
    for (kind, name), value in wanted.items():
        if name.endswith("bias") and value.numel() < FEW_NUMBERS:
            errors[kind, name] += errors.get((kind, f"{name.removesuffix('bias')}weight"), 0)
    return errors


def _errors(found: Results, wanted: Results) -> dict[Any, float]:
    return {name: float((found[name] - value).norm()) for name, value in wanted.items()}
