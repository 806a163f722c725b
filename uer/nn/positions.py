"""Positions that act inside attention: rotary ones, and relative ones."""

import math

import torch
from torch import Tensor, nn

from uer.nn.basics import INIT_STD
from uer.nn.options import TransformerOptions


def rotary_frequencies(size: int, theta: float, device: torch.device | None = None) -> Tensor:
    # Written as published models compute it: a difference in the last bit shows at far positions.
    return 1 / theta ** (torch.arange(0, size, 2, device=device) / size)


def scaled_frequencies(options: TransformerOptions, theta: float, device: torch.device) -> Tensor:
    """Slow rotations are stretched by `rope_factor`, fast ones are kept, and the rest blend."""
    size, length = options.head_size, options.rope_original_length
    frequencies = rotary_frequencies(size, theta, device)
    if options.rope_scaling == "none":
        return frequencies
    stretched = frequencies / options.rope_factor
    if options.rope_scaling == "linear":
        return stretched
    slow, fast = options.rope_turns
    if options.rope_scaling == "llama3":  # The blend is linear in the number of turns.
        kept = (length * frequencies / math.tau - slow) / (fast - slow)
    else:  # YaRN's is linear in the index of the frequency.
        first, last = (size / 2 * math.log(length / (n * math.tau), theta) for n in (fast, slow))
        first, last = max(math.floor(first), 0), min(math.ceil(last), size - 1)
        kept = 1 - (torch.arange(size // 2, device=device) - first) / (last - first or 1e-3)
    return stretched.lerp(frequencies, kept.clamp(0, 1))


class Rotation:
    """Rotary positions, pairing each unit with the one half a head further on."""

    def __init__(
        self, positions: Tensor, options: TransformerOptions, theta: float, dtype: torch.dtype
    ) -> None:
        angles = positions[:, None, None] * scaled_frequencies(options, theta, positions.device)
        cos, sin = angles.cos() * options.rope_gain, angles.sin() * options.rope_gain
        self.cos, self.sin = (
            torch.cat([cos, cos], -1).to(dtype),
            torch.cat([-sin, sin], -1).to(dtype),
        )

    def __call__(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.addcmul(x * self.cos, torch.cat([second, first], -1), self.sin)


def sinusoids(count: int, size: int) -> Tensor:
    """Row r holds sin and cos of r / 10000^(2c / size), interleaved."""
    angles = torch.arange(count)[:, None] * rotary_frequencies(size, 10000)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class BucketBias(nn.Module):
    """A learned number for each head and bucket of distances, which is added to the scores."""

    buckets: Tensor

    def __init__(self, options: TransformerOptions, causal: bool) -> None:
        super().__init__()
        count, limit = options.relative_attention_buckets_num, options.relative_distance
        self.weight = nn.Parameter(torch.randn(count, options.heads) * INIT_STD)
        # Key minus query. Unless attention is causal, later keys have half of the buckets.
        distances, per_side = torch.arange(-limit, limit + 1), count if causal else count // 2
        # Half of a side's buckets hold one distance each. The others widen up to the limit.
        sizes, exact = distances.abs(), per_side // 2
        widening = (sizes.clamp(min=exact) / exact).log() / math.log(limit / exact)
        far = (exact + (widening * (per_side - exact)).long()).clamp(max=per_side - 1)
        buckets = (sizes.where(sizes < exact, far) + per_side * (distances > 0)) % count
        self.register_buffer("buckets", buckets, persistent=False)

    def forward(self) -> Tensor:
        """[heads, distances], for distances from `-relative_distance` to `relative_distance`."""
        return self.weight.index_select(0, self.buckets).T
