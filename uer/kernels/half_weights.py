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
        # Matrices first, and all in one block, so that neighbours can be `joined` without a copy.
        self.places.sort(
            key=lambda place: place[1] != "weight" or not isinstance(place[0], nn.Linear)
        )
        self.weights: list[Tensor] = [part.get_parameter(name) for part, name in self.places]
        sizes = [weight.numel() for weight in self.weights]
        parts = self.weights[0].new_empty(sum(sizes), dtype=dtype).split(sizes)
        self.copies = [p.view_as(w).data for p, w in zip(parts, self.weights, strict=True)]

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


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat(tensors)`, which is only a view if they lie end to end."""
    if torch.compiler.is_compiling() or not all(map(_is_followed_by, tensors, tensors[1:])):
        return torch.cat(list(tensors))
    return _Adjoining.apply(*tensors)


def _is_followed_by(first: Tensor, second: Tensor) -> bool:
    in_one_block = first.untyped_storage() is second.untyped_storage()
    is_next = first.storage_offset() + first.numel() == second.storage_offset()
    return in_one_block and is_next and first.is_contiguous() and second.is_contiguous()


class _Adjoining(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.lengths, first = [len(each) for each in tensors], tensors[0]
        return first.as_strided((sum(ctx.lengths), *first.shape[1:]), first.stride())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return grad.split(ctx.lengths)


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
