"""How the process gets and keeps its memory."""

import contextlib
import ctypes
import platform
import sys
from collections.abc import Iterator

import torch

from uer.kernels.switches import FAST

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# More tokens at once only push each other out of a CPU's cache.
MOST_CPU_TOKENS = 4096


def inference_batch_tokens(device: torch.device) -> int:
    """The most tokens that are worth running through a trained model at once."""
    return MOST_CPU_TOKENS if device.type == "cpu" and FAST.inference_token_cap else sys.maxsize


@contextlib.contextmanager
def keeping_freed_memory(hand_back: bool = True) -> Iterator[None]:
    """Stops glibc from returning freed memory to the system, only to fault it in again.

    Without `hand_back`, up to 256 MB stay at the end, for the next call.
    """
    if platform.libc_ver()[0] != "glibc" or not FAST.keeping_freed_memory:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_TRIM_THRESHOLD, 2**28)
        if hand_back:
            libc.malloc_trim(0)
