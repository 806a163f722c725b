"""Multi-head attention, in which several query heads may share a key and value head."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from uer.data.batch import Layout
from uer.kernels.attention import AttentionKernel, AttentionSpec, CachedAttention, choose_attention
from uer.kernels.precision import compute_dtype
from uer.nn.basics import INIT_STD, Linear, apply_each, build_norm
from uer.nn.cache import Cache
from uer.nn.options import TransformerOptions
from uer.nn.positions import Rotation, sinusoids


def attention_spec(options: TransformerOptions, **more: Any) -> AttentionSpec:
    scale = 1.0 if options.remove_attention_scale else None
    return AttentionSpec(
        options.heads, options.head_size, key_heads=options.key_value_heads, scale=scale, **more
    )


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
        rotations: tuple[Rotation, Rotation] | None = None,
    ) -> Self:
        attend: AttentionKernel
        if cache is None:
            assert keys is not None
            attend = choose_attention(queries, keys, spec, like)
        else:
            if keys is not None:
                cache.record(cache_name, torch.ones_like(keys.rows, dtype=torch.bool), keys)
            attend = CachedAttention(queries, keys, cache[cache_name], spec, compute_dtype(like))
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


class Attention(nn.Module):
    relative: Tensor | None
    """A vector for each distance, which is added to keys and values."""

    def __init__(self, options: TransformerOptions, is_self_attention: bool = False) -> None:
        super().__init__()
        width, self.head_size = options.hidden_size, options.head_size
        rate = options.attention_dropout
        self.rate = options.dropout if rate is None else rate
        queries, keys = options.heads * self.head_size, options.key_value_heads * self.head_size
        bias = options.biased_projections != "none"
        self.query = Linear(width, queries, bias)
        self.key, self.value = Linear(width, keys, bias), Linear(width, keys, bias)
        self.output = Linear(queries, width, options.biased_projections == "all")
        self.query_norm, self.key_norm = (
            build_norm(self.head_size, options) if options.query_key_norm else nn.Identity()
            for _ in range(2)
        )
        shape = 2 * options.relative_distance + 1, self.head_size
        if is_self_attention and options.position_embedding == "relative_learned":
            self.relative = nn.Parameter(torch.randn(shape) * INIT_STD)
        elif is_self_attention and options.position_embedding == "relative_fixed":
            self.register_buffer("relative", sinusoids(*shape), persistent=False)
        else:
            self.relative = None

    def forward(self, x: Tensor, setup: AttentionSetup, context: Tensor | None = None) -> Tensor:
        """Queries come from `x`. Keys and values come from `context`, which by default is `x`."""
        if context is None:
            projected = apply_each(x, self.query, self.key, self.value)
        else:
            projected = [self.query(x), *apply_each(context, self.key, self.value)]
        query, key, value = (each.unflatten(1, (-1, self.head_size)) for each in projected)
        query, key = self.query_norm(query), self.key_norm(key)
        if setup.rotations:
            rotate_query, rotate_key = setup.rotations
            query, key = rotate_query(query), rotate_key(key)
        key, value = setup.with_cached(key, value)
        rate = self.rate if self.training else 0.0
        return self.output(setup.attend(query, key, value, rate, self.relative).flatten(1))
