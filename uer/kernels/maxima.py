"""The largest of each row. A CPU finds it several times as fast in integers as in bfloat16.

Read as integers, numbers from zero up keep their order, and negative ones reverse it.
"""

import numpy as np
import torch
from torch import Tensor


def row_maxima(x: Tensor) -> Tensor:
    """`x.amax(1)`, except that it may pass over a NaN."""
    if not x.is_cpu or x.dtype != torch.bfloat16:
        return x.amax(1)
    bits = x.view(torch.int16)
    top = bits.amax(1)
    if (top < 0).any():
        top = torch.where(top < 0, bits.amin(1), top)
    return top.view(x.dtype)


def row_argmax(x: Tensor) -> Tensor:
    """Where those are. NumPy vectorises the search, and torch does not."""
    if not x.is_cpu or x.dtype != torch.bfloat16:
        return x.argmax(1)
    bits = x.view(torch.int16).numpy()
    best = bits.argmax(1)
    is_negative = bits[np.arange(len(bits)), best] < 0
    best[is_negative] = bits[is_negative].argmin(1)
    return torch.from_numpy(best)
