"""Row maxima. A CPU finds them faster in integers than in bfloat16.

Read as integers, numbers from zero up keep their order, and negative ones reverse it.
"""

import numpy as np
import torch
from torch import Tensor

from uer.kernels.switches import FAST


def _as_integers(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.bfloat16 and FAST.integer_maxima


def row_maxima(x: Tensor) -> Tensor:
    """`x.amax(1)`, except that it may overlook a NaN."""
    if not _as_integers(x):
        return x.amax(1)
    bits = x.view(torch.int16)
    top = bits.amax(1)
    if (top < 0).any():
        top = torch.where(top < 0, bits.amin(1), top)
    return top.view(x.dtype)


def row_argmax(x: Tensor) -> Tensor:
    """`x.argmax(1)`. NumPy vectorises the search, and torch does not."""
    if not _as_integers(x):
        return x.argmax(1)
    bits = x.view(torch.int16).numpy()
    best = bits.argmax(1)
    is_negative = bits[np.arange(len(bits)), best] < 0
    best[is_negative] = bits[is_negative].argmin(1)
    return torch.from_numpy(best)
