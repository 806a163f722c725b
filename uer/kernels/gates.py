"""The product in a gated feed-forward layer, which is the widest thing that a layer stores."""

from typing import Any

import torch
from torch import Tensor

from uer.kernels.linear import ACTIVATIONS
from uer.kernels.switches import FAST


def stores_less(x: Tensor) -> bool:
    """Whether to store less for the backward pass than autograd would. A compiler does already."""
    is_eager = x.is_cpu and not torch.compiler.is_compiling()
    return FAST.fewer_stored_activations and is_eager and torch.is_grad_enabled()


def gated_product(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    """`activation(gate) * up`. The backward pass computes the activation again."""
    return _GatedProduct.apply(gate, up, activation)


class _GatedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, activation: str) -> Tensor:
        ctx.save_for_backward(gate, up)
        ctx.function = ACTIVATIONS[activation].function
        return ctx.function(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (gate, up), goes_on = ctx.saved_tensors, torch.is_grad_enabled()
        with torch.enable_grad():
            gate = gate if gate.requires_grad else gate.detach().requires_grad_()
            activated = ctx.function(gate)
        (gate_grad,) = torch.autograd.grad(activated, gate, grad * up, create_graph=goes_on)
        return gate_grad, grad * activated, None
