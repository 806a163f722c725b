"""The running means of gradients and of their squares, for BertAdam and LAMB."""

import torch
from torch import Tensor
from torch.optim import Optimizer

Tensors = list[Tensor]


def grads_and_moments(optimizer: Optimizer, params: Tensors) -> tuple[Tensors, Tensors, Tensors]:
    states = [optimizer.state[param] for param in params]
    for param, state in zip(params, states, strict=True):
        if not state:
            state.update(m=torch.zeros_like(param), v=torch.zeros_like(param))
    grads = [param.grad for param in params if param.grad is not None]
    return grads, [state["m"] for state in states], [state["v"] for state in states]


def advance_moments(
    optimizer: Optimizer, params: Tensors, betas: tuple[float, float]
) -> tuple[Tensors, Tensors]:
    grads, m, v = grads_and_moments(optimizer, params)
    torch._foreach_lerp_(m, grads, 1 - betas[0])
    torch._foreach_mul_(v, betas[1])
    torch._foreach_addcmul_(v, grads, grads, 1 - betas[1])
    return m, v
