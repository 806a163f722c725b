"""Dropout. On a CPU the mask comes from a hash, since torch draws its numbers one at a time."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.kernels.switches import FAST

NOISE_WIDTH = 1024
BFLOAT16_INFINITY = 0x7F80


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not training or not rate:
        return x
    if not (x.is_cpu and FAST.hashed_dropout):
        return F.dropout(x, rate)
    return _zero_some(x, rate).mul_(1 / (1 - rate))


def dropout_product(weights: Tensor, value: Tensor, rate: float) -> Tensor:
    """`dropout(weights) @ value`, for attention weights straight from a softmax."""
    if not rate or not (weights.is_cpu and FAST.hashed_dropout):
        return dropout(weights, rate, training=True) @ value
    # Compiled by torch 2.11, _ZeroSomePositive would give a gradient of zero.
    discards_noise = FAST.no_stored_noise and not torch.compiler.is_compiling()
    kept = (_ZeroSomePositive.apply if discards_noise else _zero_some)(weights, rate)
    return (kept @ value).mul_(1 / (1 - rate))  # The product is smaller than the weights.


class _ZeroSomePositive(torch.autograd.Function):
    """For positive inputs the result shows what was dropped, so the noise need not be stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        ctx.save_for_backward(result := _zero_some(x, rate))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(grad, *ctx.saved_tensors, 0), None


def _zero_some(x: Tensor, rate: float) -> Tensor:
    noise = (_uncompiled_noise if torch.compiler.is_compiling() else _noise)(x.detach())
    # `where(noise <= threshold, 0, x)`, by the one vectorised kernel that compares and selects.
    return torch.ops.aten.threshold_backward(x, noise, noise_threshold(rate)).to(x.dtype)


def noise_threshold(rate: float) -> float:
    """The number that a share `rate` of all 16-bit patterns, read as bfloat16, does not exceed."""
    # In ascending order come the negative numbers, both zeros, and the positive numbers.
    rank = max(round(rate * 2**16), 2) - 1 - BFLOAT16_INFINITY
    exponent, fraction = divmod(rank - 1 if rank > 0 else -rank, 128)
    magnitude = math.ldexp(fraction + 128 * (exponent > 0), max(exponent, 1) - 134)
    return magnitude if rank > 0 else -magnitude


def _noise(like: Tensor) -> Tensor:
    """16 uniform bits for each element, from a table of `row * column + offset` in 32 bits.

    Only the rows, columns and offsets are drawn. Elements are independent in pairs, not jointly.
    """
    count = (like.numel() + 1) // 2
    width = max(min(count, NOISE_WIDTH), 1)
    height = math.ceil(count / width)
    drawn = torch.randint(-(2**31), 2**31, (2 * width + height,), dtype=torch.int32)
    offsets, columns, rows = drawn.split([width, width, height])
    table = torch.addcmul(offsets, rows[:, None], columns)
    return table.flatten().view(torch.bfloat16)[: like.numel()].view(like.shape)


# Hidden from the compiler, which would draw other numbers and need not let products overflow.
_uncompiled_noise = torch.library.custom_op(
    "uer::noise", _noise, mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,)
)


@_uncompiled_noise.register_fake
def _(like: Tensor) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.bfloat16)
