"""Dropout. On a CPU, torch's own spends twenty times as long on drawing the mask."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

NOISE_WIDTH = 1024
BFLOAT16_INFINITY = 0x7F80


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not training or not rate:
        return x
    thinned, scale = thin(x, rate)
    return thinned if scale == 1 else thinned.mul_(scale)


def thin(x: Tensor, rate: float, is_positive: bool = False) -> tuple[Tensor, float]:
    """Dropout, and a factor that is still to be applied, perhaps to something smaller."""
    if not rate or not x.is_cpu:
        return F.dropout(x, rate) if rate else x, 1.0
    # Compiled by torch 2.11, _ThinPositive would give a gradient of zero.
    forgets_noise = is_positive and not torch.compiler.is_compiling()
    return (_ThinPositive.apply if forgets_noise else _thin)(x, rate), 1 / (1 - rate)


def _thin(x: Tensor, rate: float) -> Tensor:
    noise = (_opaque_noise if torch.compiler.is_compiling() else _noise)(x.detach())
    # ReLU's derivative is the one vectorised kernel that both compares and selects.
    return torch.ops.aten.threshold_backward(x, noise, _quantile(rate)).to(x.dtype)


class _ThinPositive(torch.autograd.Function):
    """The result shows what was dropped, so the noise need not be kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        ctx.save_for_backward(thinned := _thin(x, rate))
        return thinned

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(grad, *ctx.saved_tensors, 0), None


def _quantile(share: float) -> float:
    """The number that this share of all 16-bit patterns, read as bfloat16, does not exceed."""
    above_zero = max(round(share * 2**16), 2) - 1 - BFLOAT16_INFINITY
    exponent, fraction = divmod(above_zero - 1 if above_zero > 0 else -above_zero, 128)
    size = math.ldexp(fraction + 128 * (exponent > 0), max(exponent, 1) - 134)
    return size if above_zero > 0 else -size


def _noise(like: Tensor) -> Tensor:
    """Uniform bit patterns, as row x column + offset: a hash that needs few fresh numbers."""
    count = (like.numel() + 1) // 2
    width = max(min(count, NOISE_WIDTH), 1)
    drawn = torch.randint(-(2**31), 2**31, (2 * width - count // -width,), dtype=torch.int32)
    words = torch.addcmul(drawn[:width], drawn[2 * width :, None], drawn[width : 2 * width])
    return words.flatten().view(torch.bfloat16)[: like.numel()].view(like.shape)


# The compiler would draw other numbers, and need not let products wrap around.
_opaque_noise = torch.library.custom_op(
    "uer::noise", _noise, mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,)
)


@_opaque_noise.register_fake
def _(like: Tensor) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.bfloat16)
