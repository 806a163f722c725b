"""Measures and scales many tensors at once, in few kernel launches."""

import collections

import torch
from torch import Tensor


def norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(tensors))


def scaled(tensors: list[Tensor], factors: Tensor) -> list[Tensor]:
    """Each tensor times its factor, or times the only one. In place, unless it is compiled."""
    if torch.compiler.is_compiling():
        # The tensors may be views of DDP's buckets, which the compiler cannot change cheaply.
        return [
            each * factor
            for each, factor in zip(tensors, factors.expand(len(tensors)), strict=True)
        ]
    if not factors.dim():
        torch._foreach_mul_(tensors, factors)
        return tensors
    by_length = collections.defaultdict(list)
    for tensor, factor in zip(tensors, factors.unbind(), strict=True):
        if tensor.dim() == 1 and not tensor.is_cpu:
            by_length[len(tensor)].append((tensor, factor))
        else:
            tensor.mul_(factor)
    # One kernel serves many tensors only if each factor has its tensor's shape.
    for length, pairs in by_length.items():
        vectors, own = zip(*pairs, strict=True)
        torch._foreach_mul_(vectors, torch.stack(own)[:, None].repeat(1, length).unbind())
    return tensors
