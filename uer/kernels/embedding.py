"""Embedding lookup."""

import torch.nn.functional as F
from torch import Tensor

from uer.kernels.switches import FAST


def lookup(ids: Tensor, weight: Tensor) -> Tensor:
    # On a CPU, the backward pass of F.embedding makes one call for each token.
    if ids.is_cpu and FAST.index_select_embedding:
        return weight.index_select(0, ids)
    return F.embedding(ids, weight)
