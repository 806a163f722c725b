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
