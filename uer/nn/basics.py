"""Small parts that every network uses."""

import torch
from torch import Tensor, nn

from uer.kernels.dropout import dropout
from uer.kernels.gates import gated_product, stores_less
from uer.kernels.linear import joined_linear, joining_pays, linear
from uer.kernels.norms import layer_norm, rms_norm
from uer.nn.options import TransformerOptions

INIT_STD = 0.02


class Layer(nn.Module):
    """A repeated unit of a network, which training may compile, or recompute to save memory."""

    compilable = True
    takes_half_weights = False
    """Whether it also runs with its parameters in half precision, and so needs no autocast."""


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=INIT_STD)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, activation: str | None = None) -> Tensor:
        return linear(x, self.weight, self.bias, activation)


def apply_each(x: Tensor, *layers: Linear, activation: str | None = None) -> list[Tensor]:
    """Each layer's output for the same input. The activation applies to the first."""
    # A layer that has been replaced, or has hooks, must be called.
    if joining_pays(x) and all(
        type(layer) is Linear and not (layer._forward_hooks or layer._forward_pre_hooks)
        for layer in layers
    ):
        biases: list[Tensor] = [layer.bias for layer in layers if layer.bias is not None]
        if len(biases) in (0, len(layers)):
            return joined_linear(x, [layer.weight for layer in layers], biases, activation)
    first, *others = layers
    return [first(x, activation) if activation else first(x), *(layer(x) for layer in others)]


def apply_gated(x: Tensor, gate: Linear, up: Linear, activation: str) -> Tensor:
    """`activation(gate(x)) * up(x)`."""
    if stores_less(x):
        return gated_product(gate(x), up(x), activation)
    return torch.mul(*apply_each(x, gate, up, activation=activation))


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.rate, self.training)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, self.eps)


class RmsNorm(nn.RMSNorm):
    eps: float

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)


def build_norm(width: int, options: TransformerOptions) -> nn.Module:
    """Every norm in embeddings, layers and heads is built here."""
    if options.layernorm_kind == "rms":
        return RmsNorm(width, options.layernorm_eps)
    return LayerNorm(width, options.layernorm_eps, bias=not options.remove_transformer_bias)
