"""Has a network's layers compiled, recomputed, or run on half-precision weights."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
import torch.utils.checkpoint

from uer.kernels.compiler import compiled, mark_lasting
from uer.kernels.half_weights import HalfWeights, refresh
from uer.nn.basics import Layer

Forward = Callable[..., Any]
Compiling = Literal["whole", "layers"] | None
"""The whole pass for fixed shapes, or each layer for any shape."""


class FastLayers:
    """The layers change only within `installed`, so the network itself stays plain."""

    def __init__(
        self,
        network: torch.nn.Module,
        compiling: Compiling,
        recompute: bool,
        half: torch.dtype | None,
    ) -> None:
        self.half_weights: list[HalfWeights] = []
        self.forwards: dict[Layer, Forward] = {}
        for layer in network.modules():
            if isinstance(layer, Layer):
                fast = plain = layer.forward
                if compiling == "layers" and layer.compilable:
                    fast = compiled(fast, dynamic=True)
                # The compiler replays a traced layer, and forbids changing weights inside it.
                # An eager layer is called again, and must find the same weights as before.
                if recompute and compiling == "whole":
                    fast = _recomputed(fast)
                is_trained = all(param.requires_grad for param in layer.parameters())
                if half and layer.takes_half_weights and is_trained:
                    self.half_weights.append(HalfWeights(layer, half))
                    fast = self.half_weights[-1].standing_in(fast)
                if recompute and compiling != "whole":
                    fast = _recomputed(fast)
                if fast is not plain:
                    self.forwards[layer] = _while_training(layer, fast, plain)
        if compiling == "whole":
            mark_lasting(copy for each in self.half_weights for copy in each.copies)

    def refresh(self) -> None:
        """Must follow any change to the weights."""
        refresh(self.half_weights)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        own = {layer: vars(layer).get("forward") for layer in self.forwards}
        for layer, forward in self.forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer, before in own.items():
                del vars(layer)["forward"]
                if before:
                    vars(layer)["forward"] = before


def _recomputed(forward: Forward) -> Forward:
    return functools.partial(torch.utils.checkpoint.checkpoint, forward, use_reentrant=False)


def _while_training(layer: Layer, fast: Forward, plain: Forward) -> Forward:
    return lambda *args: (fast if layer.training and torch.is_grad_enabled() else plain)(*args)
