"""Dropout. On a CPU, torch's own spends twenty times as long on drawing the mask."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

NOISE_WIDTH = 1024
BFLOAT16_INFINITY = 0x7F80


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not training or not rate:
        return x
    thinned, scale = thin(x, rate)
    return thinned if scale == 1 else thinned * scale


def thin(x: Tensor, rate: float) -> tuple[Tensor, float]:
    """Dropout, and a factor that is still to be applied, perhaps to something smaller."""
    if not rate or not x.is_cpu:
        return F.dropout(x, rate), 1.0
    # ReLU's derivative is the one vectorised kernel that both compares and selects.
    thinned = torch.ops.aten.threshold_backward(x, _noise(x.detach()), _quantile(rate))
    return thinned.to(x.dtype), 1 / (1 - rate)


def _quantile(share: float) -> float:
    """The number that this share of all 16-bit patterns, read as bfloat16, does not exceed."""
    above_zero = max(round(share * 2**16), 2) - 1 - BFLOAT16_INFINITY
    exponent, fraction = divmod(above_zero - 1 if above_zero > 0 else -above_zero, 128)
    size = math.ldexp(fraction + 128 * (exponent > 0), max(exponent, 1) - 134)
    return size if above_zero > 0 else -size


@torch.library.custom_op("uer::noise", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,))
def _noise(like: Tensor) -> Tensor:
    """Uniform bit patterns, as row x column + offset: a hash that needs few fresh numbers."""
    count = (like.numel() + 1) // 2
    width = max(min(count, NOISE_WIDTH), 1)
    drawn = torch.randint(-(2**31), 2**31, (2 * width - count // -width,), dtype=torch.int32)
    words = torch.addcmul(drawn[:width], drawn[2 * width :, None], drawn[width : 2 * width])
    return words.flatten().view(torch.bfloat16)[: like.numel()].view(like.shape)


@_noise.register_fake
def _(like: Tensor) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.bfloat16)
