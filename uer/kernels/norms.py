"""Norms, whose result has the precision of their input."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.kernels.gates import stores_less


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, eps: float) -> Tensor:
    if x.is_cuda and x.dtype == weight.dtype:
        # The kernel sums in fp32 by itself, so autocast's widening would only add passes.
        with torch.autocast("cuda", enabled=False):
            return F.layer_norm(x, weight.shape, weight, bias, eps)
    return F.layer_norm(x, weight.shape, weight, bias, eps).to(x.dtype)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    if stores_less(x):
        return _RmsNorm.apply(x, weight, eps)
    return _plain_rms_norm(x, weight, eps)


def _plain_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    # torch's kernel for GPUs needs an input and a weight of one type.
    dtype = torch.promote_types(x.dtype, weight.dtype)
    with torch.autocast(x.device.type, enabled=False):
        return F.rms_norm(x.to(dtype), weight.shape, weight.to(dtype), eps).to(x.dtype)


class _RmsNorm(torch.autograd.Function):
    """On a CPU torch composes it of several steps, and stores two copies of `x` in fp32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        wide = x.to(weight.dtype, copy=True)
        scales = (wide.norm(dim=-1, keepdim=True).square() / len(weight) + eps).rsqrt()
        ctx.save_for_backward(x, weight, scales)
        ctx.eps = eps
        return wide.mul_(scales).mul_(weight).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scales = ctx.saved_tensors
        if torch.is_grad_enabled():  # For a gradient of this gradient.
            plain = functools.partial(_plain_rms_norm, eps=ctx.eps)
            _, pull_back, *_ = torch.func.vjp(plain, x, weight)
            return *pull_back(grad), None
        # With a mean of zero, LayerNorm's fused gradient differs only in being centred.
        x_grad, weight_grad, _ = torch.ops.aten.native_layer_norm_backward(
            grad, x, weight.shape, scales * 0, scales, weight, None, [True, True, False]
        )
        centre = (grad * weight.to(grad.dtype)).mean(-1, keepdim=True) * scales
        return x_grad.add_(centre.to(x.dtype)), weight_grad, None
