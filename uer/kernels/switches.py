"""A switch for each fast path.

Tests turn one off to get the plain version, and `benchmarks/fast_paths.py` to measure its gain.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

HAS_BFLOAT16_KERNELS = (
    torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
)


@dataclass
class FastPaths:
    flash_attention: bool = True
    half_weights: bool = True
    joined_products: bool = True
    fused_vocabulary_loss: bool = True
    # The others serve only CPUs.
    hashed_dropout: bool = True
    no_stored_noise: bool = True
    fewer_stored_activations: bool = True
    index_select_embedding: bool = True
    folding: bool = True
    unfused_attention: bool = True
    keeping_freed_memory: bool = True
    inference_token_cap: bool = True
    # The rest are there for bf16.
    vocabulary_blocks: bool = True
    unshifted_exponentials: bool = True
    filler_rows: bool = True
    convolutions: bool = HAS_BFLOAT16_KERNELS
    packed_weights: bool = HAS_BFLOAT16_KERNELS
    integer_maxima: bool = True
    short_softmax: bool = True


FAST = FastPaths()


@contextlib.contextmanager
def switched(**paths: bool) -> Iterator[None]:
    """Sets switches for the whole process until the block ends: `switched(folding=False)`."""
    before = {name: getattr(FAST, name) for name in paths}
    vars(FAST).update(paths)
    try:
        yield
    finally:
        vars(FAST).update(before)
