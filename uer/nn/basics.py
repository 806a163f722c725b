"""Small parts that every network uses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uer.kernels.products import linear
from uer.nn.options import TransformerOptions

INIT_STD = 0.02


class Layer(nn.Module):
    """A repeated unit of a network, which training may compile, or recompute to save memory."""

    compilable = True


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=INIT_STD)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, activation: str | None = None) -> Tensor:
        return linear(x, self.weight, self.bias, activation)


class Norm(nn.LayerNorm):
    """Keeps its input's precision, where autocast on a GPU would widen it."""

    def __init__(self, width: int, options: TransformerOptions) -> None:
        super().__init__(width, options.layernorm_eps, bias=not options.remove_transformer_bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).to(x.dtype)


def rounded_rows(count: int, device: torch.device) -> int:
    """At most 3% more rows, from few values: a CPU builds a kernel for each new matrix shape."""
    if device.type != "cpu" or count <= 32:
        return count
    return count + -count % max(1 << (count.bit_length() - 6), 16)


def with_rows(x: Tensor, count: int) -> Tensor:
    """`x` with filler rows of zeros after its own."""
    return x if len(x) == count else F.pad(x, (0, 0) * (x.dim() - 1) + (0, count - len(x)))
