"""Small parts that every network uses."""

import functools
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uer.nn.options import TransformerOptions

INIT_STD = 0.02
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_fast": functools.partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}
BFLOAT16_ONE = 0x3F80


class Layer(nn.Module):
    """A repeated unit of a network, which training may compile, or recompute to save memory."""

    compilable = True


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=INIT_STD)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class Norm(nn.LayerNorm):
    """Keeps its input's precision, where autocast on a GPU would widen it."""

    def __init__(self, width: int, options: TransformerOptions) -> None:
        super().__init__(width, options.layernorm_eps, bias=not options.remove_transformer_bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).to(x.dtype)


def compute_dtype(like: Tensor) -> torch.dtype:
    """The precision of matrix products on this tensor's device, here and now."""
    device = like.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else like.dtype


def rounded_rows(count: int, device: torch.device) -> int:
    """At most 3% more rows, from few values: a CPU builds a kernel for each new matrix shape."""
    if device.type != "cpu" or count <= 32:
        return count
    return count + -count % max(1 << (count.bit_length() - 6), 16)


def with_rows(x: Tensor, count: int) -> Tensor:
    """`x` with filler rows of zeros after its own."""
    return x if len(x) == count else F.pad(x, (0, 0) * (x.dim() - 1) + (0, count - len(x)))


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not training or not rate:
        return x
    if x.device.type != "cpu":
        return F.dropout(x, rate)
    return x * _keep_mask(x.detach(), rate).to(x.dtype) * (1 / (1 - rate))


@torch.library.custom_op(
    "uer::keep_mask", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,)
)
def _keep_mask(like: Tensor, rate: float) -> Tensor:
    """Zeros and ones from 16 raw bits each: ten times as fast as torch's own draw on a CPU."""
    seed = int(torch.randint(2**62, ()))
    raw = np.random.SFC64(seed).random_raw(like.numel() // 4 + 1)
    bits = torch.from_numpy(raw.view(np.int16)[: like.numel()]).view(like.shape)
    # In place, a comparison keeps the integer type, and only then is it vectorised.
    return bits.ge_(round(rate * 2**16) - 2**15).mul_(BFLOAT16_ONE).view(torch.bfloat16)


@_keep_mask.register_fake
def _(like: Tensor, rate: float) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.bfloat16)
