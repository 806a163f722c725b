"""Norms, whose result has the precision of their input."""

import torch
import torch.nn.functional as F
from torch import Tensor


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, eps: float) -> Tensor:
    if x.is_cuda and x.dtype == weight.dtype:
        # The kernel sums in fp32 by itself, so autocast's widening would only add passes.
        with torch.autocast("cuda", enabled=False):
            return F.layer_norm(x, weight.shape, weight, bias, eps)
    return F.layer_norm(x, weight.shape, weight, bias, eps).to(x.dtype)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    # torch has a fused kernel only for a weight of the input's type.
    with torch.autocast(x.device.type, enabled=False):
        return F.rms_norm(x.to(weight.dtype), weight.shape, weight, eps).to(x.dtype)
