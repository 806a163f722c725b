"""Small parts that every network uses."""

from torch import Tensor, nn

from uer.kernels.dropout import dropout
from uer.kernels.linear import linear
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


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.rate, self.training)


class LayerNorm(nn.LayerNorm):
    """Keeps its input's precision, where autocast on a GPU would widen it."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).to(x.dtype)


def build_norm(width: int, options: TransformerOptions) -> nn.Module:
    """Every norm in embeddings, layers and heads is built here."""
    return LayerNorm(width, options.layernorm_eps, bias=not options.remove_transformer_bias)
