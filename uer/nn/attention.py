"""Multi-head attention, with rotary or relative positions."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from uer.data.batch import Layout
from uer.kernels.attention import AttentionKernel, AttentionSpec, CachedAttention, choose_attention
from uer.kernels.precision import compute_dtype
from uer.nn.basics import INIT_STD, Linear, apply_each
from uer.nn.cache import Cache
from uer.nn.options import TransformerOptions


def rotary_frequencies(size: int, theta: float, device: torch.device | None = None) -> Tensor:
    # Written as published models compute it: a difference in the last bit shows at far positions.
    return 1 / theta ** (torch.arange(0, size, 2, device=device) / size)


class Rotation:
    """Rotary positions, pairing each unit with the one half a head further on."""

    def __init__(self, positions: Tensor, size: int, theta: float, dtype: torch.dtype) -> None:
        angles = (positions[:, None] * rotary_frequencies(size, theta, positions.device))[:, None]
        self.cos = torch.cat([angles.cos(), angles.cos()], -1).to(dtype)
        self.sin = torch.cat([-angles.sin(), angles.sin()], -1).to(dtype)

    def __call__(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.addcmul(x * self.cos, torch.cat([second, first], -1), self.sin)


@dataclass
class AttentionSetup:
    """What attention needs to know about a batch. It is built once, and layers share it."""

    attend: AttentionKernel
    rotations: tuple[Rotation, Rotation] | None
    """For queries and for keys."""
    keys: Layout | None
    """None when the cache already holds every key."""
    cache: Cache | None
    cache_name: str

    @classmethod
    def of(
        cls,
        queries: Layout,
        keys: Layout | None,
        spec: AttentionSpec,
        like: Tensor,
        cache: Cache | None,
        cache_name: str,
        rope_theta: float | None = None,
    ) -> Self:
        attend: AttentionKernel
        dtype = compute_dtype(like)
        if cache is None:
            assert keys is not None
            attend = choose_attention(queries, keys, spec, like)
        else:
            if keys is not None:
                cache.record(cache_name, torch.ones_like(keys.rows, dtype=torch.bool), keys)
            attend = CachedAttention(queries, keys, cache[cache_name], spec, dtype)
        rotations = None
        if rope_theta and keys:
            rotations = (
                Rotation(queries.positions, spec.head_size, rope_theta, dtype),
                Rotation(keys.positions, spec.head_size, rope_theta, dtype),
            )
        return cls(attend, rotations, keys, cache, cache_name)

    def for_layer(self, index: int) -> Self:
        """Each layer has its own keys and values in the cache, even if layers share weights."""
        if self.cache is None:
            return self
        return dataclasses.replace(self, cache_name=f"{self.cache_name}.{index}")

    def with_cached(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """In generation, new keys and values join those of earlier steps."""
        if self.cache is None:
            return key, value
        key_name, value_name = f"{self.cache_name}.keys", f"{self.cache_name}.values"
        if self.keys is not None:
            self.cache.record(key_name, key, self.keys, axis=2)
            self.cache.record(value_name, value, self.keys, axis=2)
        return self.cache[key_name], self.cache[value_name]


def _sinusoids(count: int, size: int) -> Tensor:
    """Row r holds sin and cos of r / 10000^(2c / size), interleaved."""
    angles = torch.arange(count)[:, None] * rotary_frequencies(size, 10000)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class Attention(nn.Module):
    relative: Tensor | None
    """A vector for each distance, which is added to keys and values."""

    def __init__(self, options: TransformerOptions, is_self_attention: bool = False) -> None:
        super().__init__()
        width, bias = options.hidden_size, not options.remove_transformer_bias
        self.heads, self.head_size = options.heads, options.head_size
        rate = options.attention_dropout
        self.rate = options.dropout if rate is None else rate
        self.query, self.key = Linear(width, width, bias), Linear(width, width, bias)
        self.value, self.output = Linear(width, width, bias), Linear(width, width, bias)
        shape = 2 * options.relative_distance + 1, self.head_size
        if not (is_self_attention and options.relative_limit):
            self.relative = None
        elif options.position_embedding == "relative_learned":
            self.relative = nn.Parameter(torch.randn(shape) * INIT_STD)
        else:
            self.register_buffer("relative", _sinusoids(*shape), persistent=False)

    def forward(self, x: Tensor, setup: AttentionSetup, context: Tensor | None = None) -> Tensor:
        """Queries come from `x`. Keys and values come from `context`, which by default is `x`."""
        if context is None:
            projected = apply_each(x, self.query, self.key, self.value)
        else:
            projected = [self.query(x), *apply_each(context, self.key, self.value)]
        query, key, value = (each.unflatten(1, (self.heads, self.head_size)) for each in projected)
        if setup.rotations:
            rotate_query, rotate_key = setup.rotations
            query, key = rotate_query(query), rotate_key(key)
        key, value = setup.with_cached(key, value)
        rate = self.rate if self.training else 0.0
        return self.output(setup.attend(query, key, value, rate, self.relative).flatten(1))
