"""Attention over flat tokens. A kernel is set up once for a batch, and shared by its layers.

It is called with query, key and value of shape [tokens, heads, head size], the dropout rate, and
the table of relative positions if there is one. Key and value may have fewer heads, each of which
then serves a run of query heads.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from uer.data.batch import Layout
from uer.kernels.dropout import dropout, dropout_product
from uer.kernels.folding import folded
from uer.kernels.precision import compute_dtype
from uer.kernels.shapes import pad_rows, without_filler_gradient
from uer.kernels.switches import FAST

AttentionKernel = Callable[[Tensor, Tensor, Tensor, float, Tensor | None], Tensor]
# On a CPU, torch's fused kernel has no dropout. Without dropout, it takes over above this length.
LONGEST_UNFUSED = 1024


@dataclass(frozen=True)
class AttentionSpec:
    """What to compute. A query sees only keys of its own sequence, and these may narrow that."""

    heads: int
    head_size: int
    causal: bool = False
    window: int | None = None
    """A query sees this many positions to each side."""
    prefix_segments: Tensor | None = None
    """Each key's segment. If given, those in segment 0 are visible even under `causal`."""
    relative_distance: int | None = None
    """Where relative positions are clipped, if they are used."""
    position_bias: Tensor | None = None
    """For each head and each clipped distance, a number to add to the scores."""
    key_heads: int | None = None
    scale: float | None = None
    """Of the scores; by default one over the root of the head size."""


def choose_attention(
    queries: Layout, keys: Layout, spec: AttentionSpec, like: Tensor
) -> AttentionKernel:
    """The fastest kernel for the device and precision of `like`."""
    if FlashAttention.suits(spec, like):
        return FlashAttention(queries, keys, spec)
    return PaddedAttention(queries, keys, spec, compute_dtype(like))


class PaddedAttention:
    """The portable kernel: sequences are padded to a grid, for the attention product alone."""

    def __init__(
        self, queries: Layout, keys: Layout, spec: AttentionSpec, dtype: torch.dtype
    ) -> None:
        shared_rows = folded(queries, keys)
        queries, keys = shared_rows or (queries, keys)
        self.query_grid = self.key_grid = _Grid(queries, spec.heads)
        if keys is not queries or spec.key_heads not in (None, spec.heads):
            self.key_grid = _Grid(keys, spec.key_heads or spec.heads)
        visible = keys.filled[:, None, :]
        if shared_rows:
            query_sequences, key_sequences = queries.rows[queries.sources], keys.rows[keys.sources]
            visible = visible & (query_sequences[:, :, None] == key_sequences[:, None, :])
        key_positions = keys.positions[keys.sources][:, None, :]
        self.attend = _GridAttention(spec, queries, keys, key_positions, visible, dtype)

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, rate: float, relative: Tensor | None
    ) -> Tensor:
        query = self.query_grid.pad(query)
        key, value = self.key_grid.pad(key), self.key_grid.pad(value)
        return self.query_grid.unpad(self.attend(query, key, value, rate, relative))


class CachedAttention:
    """For generation. Key and value come from the cache: [sequences, heads, positions, head size].

    `filled` tells which of the cache's positions hold a token, those of `new_keys` included.
    """

    def __init__(
        self,
        queries: Layout,
        new_keys: Layout | None,
        filled: Tensor,
        spec: AttentionSpec,
        dtype: torch.dtype,
    ) -> None:
        self.grid = _Grid(queries, spec.heads)
        key_positions = torch.arange(filled.shape[1], device=filled.device)
        self.attend = _GridAttention(spec, queries, new_keys, key_positions, filled[:, None], dtype)

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, rate: float, relative: Tensor | None
    ) -> Tensor:
        return self.grid.unpad(self.attend(self.grid.pad(query), key, value, 0, relative))


class FlashAttention:
    """For CUDA in half precision: flash attention on the flat tokens themselves."""

    def __init__(self, queries: Layout, keys: Layout, spec: AttentionSpec) -> None:
        self.queries, self.keys, self.spec = queries, keys, spec
        self.is_real_query = queries.is_real
        # The operator infers a query's position from its order. So if positions matter and only
        # some tokens are queries, they go back to their places among the others.
        self.places = None
        if queries is not keys and (spec.causal or spec.window):
            self.queries, self.places = keys, keys.offsets[queries.rows] + queries.positions

    @staticmethod
    def suits(spec: AttentionSpec, like: Tensor) -> bool:
        return (
            like.is_cuda
            and FAST.flash_attention
            and compute_dtype(like) in (torch.bfloat16, torch.float16)
            and torch.cuda.get_device_capability(like.device) >= (8, 0)
            and spec.head_size % 8 == 0
            and spec.head_size <= 128
            and spec.prefix_segments is None
            and spec.relative_distance is None
        )

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, rate: float, relative: Tensor | None
    ) -> Tensor:
        causal, window = self.spec.causal, self.spec.window
        # The operator skips filler, and leaves whatever was in memory as its output and gradient.
        key, value = (without_filler_gradient(each, self.keys.is_real) for each in (key, value))
        query = without_filler_gradient(query, self.is_real_query)
        if self.places is not None:
            query = query.new_zeros(len(key), *query.shape[1:]).index_copy(0, self.places, query)
        # The public wrapper of this operator has no dropout. With grouped heads, a longest query of
        # 1 would be taken for decoding, which has one query in every sequence and no filler.
        output = torch.ops.aten._flash_attention_forward(
            query, key, value, self.queries.offsets, self.keys.offsets,
            max(self.queries.sources.shape[1], 2), self.keys.sources.shape[1],
            rate, causal, False,
            scale=self.spec.scale,
            window_size_left=window,
            window_size_right=0 if causal and window else window,
        )[0]  # fmt: skip
        if self.places is not None:
            output = output.index_select(0, self.places)
        is_real = self.is_real_query
        return output if is_real is None else torch.where(is_real[:, None, None], output, 0)


def _attention_mask(
    spec: AttentionSpec,
    queries: Layout,
    keys: Layout | None,
    key_positions: Tensor,
    visible: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """Narrows `visible` by the spec, as a mask to add: [grid rows, 1, queries or 1, keys]."""
    positions = queries.positions[queries.sources][:, :, None]
    if spec.causal:
        allowed = key_positions <= positions
        if spec.prefix_segments is not None and keys:
            allowed = allowed | (spec.prefix_segments[keys.sources] == 0)[:, None, :]
        visible = visible & allowed
    if spec.window and spec.window < visible.shape[2]:
        visible = visible & (key_positions >= positions - spec.window)
        visible = visible & (key_positions <= positions + spec.window)
    # Finite, so that a padding query that sees nothing gives no NaN.
    return (~visible).to(dtype).mul_(torch.finfo(dtype).min / 2)[:, None]


class _GridAttention:
    """Attention on a grid, [grid rows, heads, width, head size]."""

    def __init__(
        self,
        spec: AttentionSpec,
        queries: Layout,
        keys: Layout | None,
        key_positions: Tensor,
        visible: Tensor,
        dtype: torch.dtype,
    ) -> None:
        self.scale = spec.scale or spec.head_size**-0.5
        self.mask = _attention_mask(spec, queries, keys, key_positions, visible, dtype)
        if (limit := spec.relative_distance) is not None:
            # Each pair's index into a table of relative positions.
            distances = key_positions - queries.positions[queries.sources][:, :, None]
            self.distances = (distances.clamp(-limit, limit) + limit)[:, None]
            self.distances = self.distances.expand(-1, spec.heads, -1, -1)
        if spec.position_bias is not None:
            # A table for each query keeps a GPU's threads from adding to the same few gradients.
            tables = spec.position_bias[:, None].expand(*self.distances.shape[:3], -1)
            self.mask = self.mask + tables.gather(-1, self.distances).to(dtype)

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, rate: float, relative: Tensor | None
    ) -> Tensor:
        mask, shape = self.mask, (*query.shape[:3], key.shape[2])
        groups = query.shape[1] // key.shape[1]
        unfused = query.is_cpu and FAST.unfused_attention and (rate or shape[2] <= LONGEST_UNFUSED)
        if relative is None and not unfused:
            return _fused_attention(query, key, value, mask, rate, self.scale)

        def grouped(x: Tensor) -> Tensor:
            """Heads that share a key head become one head with more queries."""
            return x.reshape(len(x) * key.shape[1], groups * x.shape[2], x.shape[3])

        if relative is not None:
            # Multiplying by the table's few rows avoids a vector for every pair of positions.
            by_pair = (query @ relative.T).gather(-1, self.distances)
            mask = torch.add(mask, by_pair, alpha=self.scale)
        mask = mask.expand(shape if groups > 1 else (*shape[:2], -1, -1))
        key_rows = key.flatten(0, 1).mT
        weights = _softmax(torch.baddbmm(grouped(mask), grouped(query), key_rows, alpha=self.scale))
        if relative is None:
            return dropout_product(weights, value.flatten(0, 1), rate).view(query.shape)
        weights = dropout(weights, rate, training=True)
        by_distance = weights.new_zeros(*shape[:-1], len(relative))
        by_distance = by_distance.scatter_add(-1, self.distances, weights.view(shape))
        return (weights @ value.flatten(0, 1)).view(query.shape) + by_distance @ relative


def _fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, rate: float, scale: float
) -> Tensor:
    if (groups := query.shape[1] // key.shape[1]) > 1:  # Kernels that take a mask share no heads.
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    # Left to itself, torch may choose cuDNN, which plans anew for each shape.
    backends = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(backends) if query.is_cuda else contextlib.nullcontext():
        return F.scaled_dot_product_attention(query, key, value, mask, rate, scale=scale)


def _softmax(scores: Tensor) -> Tensor:
    # The CPU's bf16 kernel vectorises only whole runs of 32, so short rows are faster in fp32.
    is_short = scores.is_cpu and not torch.compiler.is_compiling() and scores.shape[-1] < 64
    if is_short and FAST.short_softmax:
        return scores.softmax(-1, torch.promote_types(scores.dtype, torch.float32)).to(scores.dtype)
    return scores.softmax(-1)


class _Grid:
    """Pads and transposes in one step: [tokens, heads, size] to [grid rows, heads, width, size].

    Padding and filler hold copies of the first token. Nothing reads them, so they get no gradient.
    """

    def __init__(self, layout: Layout, heads: int) -> None:
        width = layout.sources.shape[1]
        head = torch.arange(heads, device=layout.slots.device)
        self.to_grid = layout.sources[:, None, :] * heads + head[:, None]
        first_head = layout.slots + layout.slots // width * (heads - 1) * width
        self.to_flat = pad_rows(first_head[:, None] + head * width, len(layout.rows))

    def pad(self, x: Tensor) -> Tensor:
        grid = x.flatten(0, 1).index_select(0, self.to_grid.flatten())
        return grid.unflatten(0, self.to_grid.shape)

    def unpad(self, x: Tensor) -> Tensor:
        flat = x.flatten(0, 2).index_select(0, self.to_flat.flatten())
        return flat.unflatten(0, self.to_flat.shape)
