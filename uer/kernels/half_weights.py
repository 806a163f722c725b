"""Half-precision copies of a module's weights, which are cast once for each update.

Autocast would cast each weight, and its gradient, with a kernel of its own in every pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class HalfWeights:
    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        # Under fp16 the states between layers are fp32, and so the norms' weights stay.
        self.places = [
            (part, name)
            for part in module.modules()
            if dtype == torch.bfloat16 or isinstance(part, nn.Linear)
            for name, _ in part.named_parameters(recurse=False)
        ]
        self.weights: list[Tensor] = [part.get_parameter(name) for part, name in self.places]
        self.copies = [weight.detach().to(dtype) for weight in self.weights]

    def standing_in(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """`forward`, during which the copies take the place of the weights."""

        def call(*args: Any) -> Any:
            self._put(_StandIn.apply(self.copies, *self.weights))
            try:
                return forward(*args)
            finally:
                self._put(self.weights)

        return call

    def _put(self, tensors: Sequence[Any]) -> None:
        for (part, name), tensor in zip(self.places, tensors, strict=True):
            part._parameters[name] = tensor


@torch.no_grad()
def refresh(modules: Sequence[HalfWeights]) -> None:
    """Casts the weights anew, all in one operation."""
    if copies := [copy for each in modules for copy in each.copies]:
        torch._foreach_copy_(copies, [weight for each in modules for weight in each.weights])


class _StandIn(torch.autograd.Function):
    """Gives the copies, and passes their gradients to the weights, in fp32."""

    @staticmethod
    def forward(ctx: Any, copies: list[Tensor], *weights: Tensor) -> tuple[Tensor, ...]:
        return tuple(copy.view_as(copy) for copy in copies)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.compiler.is_compiling():
            return None, *(grad.float() for grad in grads)
        wide = [grad.new_empty(grad.shape, dtype=torch.float32) for grad in grads]
        torch._foreach_copy_(wide, list(grads))
        return None, *wide
