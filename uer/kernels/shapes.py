"""Keeps matrix shapes few, by adding filler rows of zeros and removing them from the result.

On a CPU, oneDNN builds and keeps a kernel for each new shape, and every batch has a new length.
With few shapes, training also peaks at far less memory.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.data.batch import Batch, Layout, Selection
from uer.kernels.switches import FAST

Layers = Callable[..., Iterator[Tensor]]


def pad_rows(x: Tensor, count: int) -> Tensor:
    """`x` followed by zeros, to make `count` rows."""
    return x if len(x) == count else F.pad(x, (0, 0) * (x.dim() - 1) + (0, count - len(x)))


def with_filler(x: Tensor) -> Tensor:
    """Rounds the number of rows up, by at most 15 rows or 3%."""
    count = len(x)
    if not (x.is_cpu and FAST.filler_rows) or torch.compiler.is_compiling() or count <= 32:
        return x
    step = max(1 << (count.bit_length() - 6), 16)
    return pad_rows(x, count + -count % step)


def without_filler_gradient(x: Tensor, is_real: Tensor | None) -> Tensor:
    """`x` itself, whose gradient is set to zero in the rows of filler, even if it is NaN there."""
    return x if is_real is None else _MaskedGradient.apply(x, is_real)


class _MaskedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, is_real: Tensor) -> Tensor:
        ctx.save_for_backward(is_real.view(-1, *[1] * (x.dim() - 1)))
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (is_real,) = ctx.saved_tensors
        return torch.where(is_real, grad, 0), None


def map_rows(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, for a function that treats each row on its own."""
    return function(with_filler(x))[: len(x)]


def with_few_shapes(forward: Layers) -> Layers:
    """Decorates a method `(self, x, batch, **more)` that yields hidden states, layer by layer.

    The method gets `x` and the batch's layout with filler, and its caller gets states without.
    The keywords `only`, a Selection, and `memory`, an encoder's states, get filler too.
    """

    @functools.wraps(forward)
    def padded(self: Any, x: Tensor, batch: Batch, **more: Any) -> Iterator[Tensor]:
        count = len(x)
        if only := more.get("only"):
            count = len(only.tokens)
            more["only"] = Selection(with_filler(only.tokens), _layout(only.layout), only.rows)
        if memory := more.get("memory"):
            more["memory"] = type(memory)(with_filler(memory.states), _layout(memory.layout))
        batch = dataclasses.replace(batch, layout=_layout(batch.layout))
        layers = forward(self, with_filler(x), batch, **more)
        return (states[:count] for states in layers)

    return padded


def _layout(layout: Layout) -> Layout:
    rows, positions = with_filler(layout.rows), with_filler(layout.positions)
    return dataclasses.replace(layout, rows=rows, positions=positions)
