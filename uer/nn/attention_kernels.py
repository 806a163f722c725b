"""Ways to attend over flat tokens, each set up once for a batch and shared by its layers.

All take queries, keys and values of shape [tokens, heads, size], a dropout rate, and the table of
relative positions if there is one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.data.batch import Batch, Layout
from uer.kernels.dropout import thin
from uer.kernels.folding import folded
from uer.nn.basics import with_rows
from uer.nn.cache import Cache

Kernel = Callable[[Tensor, Tensor, Tensor, float, Tensor | None], Tensor]
# Up to here, plain matrix products on a CPU beat torch's fused kernel, and fit in memory.
LONGEST_UNFUSED = 1024


class Rows(NamedTuple):
    """A layout, and how many rows its tensors have once filler is added."""

    layout: Layout
    height: int


@dataclass(frozen=True)
class Sight:
    """Which keys a query may see within its own sequence."""

    causal: bool = False
    window: int | None = None
    prefix_of: Batch | None = None
    """Keys in segment 0 of this batch are visible even under `causal`."""
    reach: int | None = None
    """The distance at which relative positions are clipped."""

    def table_rows(self, queries: Layout, key_positions: Tensor) -> Tensor | None:
        """Each pair's row in the table of relative positions: [grid rows, 1, queries, keys]."""
        if self.reach is None:
            return None
        ahead = key_positions - queries.positions[queries.sources][:, :, None]
        return ahead.clamp(-self.reach, self.reach)[:, None] + self.reach

    def visible(
        self, queries: Layout, keys: Layout | None, key_positions: Tensor, visible: Tensor
    ) -> Tensor:
        """Narrows what is `visible` within the sequences: [grid rows, queries or 1, keys]."""
        positions = queries.positions[queries.sources][:, :, None]
        if self.causal:
            allowed = key_positions <= positions
            if self.prefix_of and keys:
                allowed = allowed | (self.prefix_of.segments[keys.sources] == 0)[:, None, :]
            visible = visible & allowed
        # A window as wide as the grid hides nothing.
        if self.window and self.window < visible.shape[2]:
            visible = visible & (key_positions >= positions - self.window)
            visible = visible & (key_positions <= positions + self.window)
        return visible


def _bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    # Finite, so that a padding query that sees nothing gives no NaN.
    return (~visible).to(dtype).mul_(torch.finfo(dtype).min / 2)[:, None]


class _Gather(torch.autograd.Function):
    """Row selection whose backward pass is a selection too, far cheaper than adding rows up."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, is_real: Tensor) -> Tensor:
        ctx.save_for_backward(inverse, is_real)
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        inverse, is_real = ctx.saved_tensors
        return grad.contiguous().index_select(0, inverse).mul_(is_real), None, None, None


class Grid:
    """Pads and transposes in one step: [rows, heads, size] to [sequences, heads, width, size]."""

    def __init__(self, layout: Layout, rows: int, heads: int, dtype: torch.dtype) -> None:
        width = layout.sources.shape[1]
        head = torch.arange(heads, device=layout.slots.device)
        self.to_grid = layout.sources[:, None, :] * heads + head[:, None]
        first_head = layout.slots + layout.slots // width * (heads - 1) * width
        self.to_flat = with_rows(first_head[:, None] + head * width, rows)
        self.grid_is_real = layout.filled[:, None, :].expand(-1, heads, -1).reshape(-1, 1).to(dtype)
        is_real = self.grid_is_real.new_ones(len(layout.slots) * heads, 1)
        self.flat_is_real = with_rows(is_real, rows * heads)

    def pad(self, x: Tensor) -> Tensor:
        indices = self.to_grid.flatten(), self.to_flat.flatten()
        grid = _Gather.apply(x.flatten(0, 1), *indices, self.flat_is_real)
        return grid.unflatten(0, self.to_grid.shape)

    def unpad(self, x: Tensor) -> Tensor:
        indices = self.to_flat.flatten(), self.to_grid.flatten()
        flat = _Gather.apply(x.flatten(0, 2), *indices, self.grid_is_real)
        return flat.unflatten(0, self.to_flat.shape)


def _softmax(scores: Tensor) -> Tensor:
    # The CPU's bf16 kernel takes what is left of a row after 32 numbers one by one.
    if scores.is_cpu and not torch.compiler.is_compiling() and scores.shape[-1] < 64:
        return scores.softmax(-1, torch.promote_types(scores.dtype, torch.float32)).to(scores.dtype)
    return scores.softmax(-1)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    rate: float,
    table: Tensor | None,
    rows: Tensor | None,
) -> Tensor:
    if table is None and (not q.is_cpu or (not rate and q.shape[2] > LONGEST_UNFUSED)):
        return F.scaled_dot_product_attention(q, k, v, bias, rate)
    scale, shape = q.shape[-1] ** -0.5, (*q.shape[:3], k.shape[2])
    if table is not None and rows is not None:
        # Products with the table's few rows stand in for a vector for every pair of positions.
        rows = rows.expand(shape)
        bias = torch.add(bias, (q @ table.T).gather(-1, rows), alpha=scale)
    bias = bias.expand(*shape[:2], -1, -1).flatten(0, 1)
    scores = torch.baddbmm(bias, q.flatten(0, 1), k.flatten(0, 1).mT, alpha=scale)
    weights, factor = thin(_softmax(scores).view(shape), rate, is_positive=True)
    mixed = weights @ v
    if table is not None and rows is not None:
        by_distance = weights.new_zeros(*shape[:-1], len(table)).scatter_add(-1, rows, weights)
        mixed = mixed + by_distance @ table
    return mixed if factor == 1 else mixed.mul_(factor)


class Padded:
    """The portable kernel: sequences are padded for the attention product alone."""

    def __init__(
        self, queries: Rows, keys: Rows, sight: Sight, heads: int, dtype: torch.dtype
    ) -> None:
        shared = folded(queries.layout, keys.layout)
        asking, seen = shared or (queries.layout, keys.layout)
        self.query_grid = self.key_grid = Grid(asking, queries.height, heads, dtype)
        if keys is not queries:
            self.key_grid = Grid(seen, keys.height, heads, dtype)
        positions, visible = seen.positions[seen.sources][:, None, :], seen.filled[:, None, :]
        if shared:
            own = asking.rows[asking.sources][:, :, None] == seen.rows[seen.sources][:, None, :]
            visible = visible & own
        self.bias = _bias(sight.visible(asking, seen, positions, visible), dtype)
        self.table_rows = sight.table_rows(asking, positions)

    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, rate: float, table: Tensor | None
    ) -> Tensor:
        q, k, v = self.query_grid.pad(q), self.key_grid.pad(k), self.key_grid.pad(v)
        return self.query_grid.unpad(_attend(q, k, v, self.bias, rate, table, self.table_rows))


class VariableLength:
    """Flash attention on the flat tokens themselves, for CUDA."""

    def __init__(self, queries: Layout, keys: Layout, sight: Sight) -> None:
        self.queries, self.keys = queries, keys
        self.causal, self.window = sight.causal, sight.window

    @staticmethod
    def suits(like: Tensor, head_size: int, sight: Sight) -> bool:
        return (
            like.is_cuda
            and like.dtype in (torch.bfloat16, torch.float16)
            and torch.cuda.get_device_capability(like.device) >= (8, 0)
            and head_size % 8 == 0
            and head_size <= 128
            and sight.prefix_of is None
            and sight.reach is None
        )

    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, rate: float, table: Tensor | None
    ) -> Tensor:
        # The public wrapper of this operator has no dropout.
        return torch.ops.aten._flash_attention_forward(
            q, k, v, self.queries.offsets, self.keys.offsets,
            self.queries.sources.shape[1], self.keys.sources.shape[1],
            rate, self.causal, False,
            window_size_left=self.window,
            window_size_right=0 if self.causal and self.window else self.window,
        )[0]  # fmt: skip


class Cached:
    """For generation: the new keys join those of earlier steps. Without `keys` none are new."""

    def __init__(
        self,
        queries: Layout,
        keys: Layout | None,
        sight: Sight,
        grid: Grid,
        cache: Cache,
        name: str,
    ) -> None:
        self.keys, self.grid, self.cache, self.name = keys, grid, cache, name
        self.calls = 0
        if keys is not None:
            cache.record(name, torch.ones_like(keys.rows, dtype=torch.bool), keys)
        filled = cache[name]
        positions = torch.arange(filled.shape[1], device=filled.device)
        visible = sight.visible(queries, keys, positions, filled[:, None, :])
        self.bias = _bias(visible, grid.flat_is_real.dtype)
        self.table_rows = sight.table_rows(queries, positions)

    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, rate: float, table: Tensor | None
    ) -> Tensor:
        self.calls += 1
        k, v = self._all("keys", k), self._all("values", v)
        return self.grid.unpad(
            _attend(self.grid.pad(q), k, v, self.bias, 0, table, self.table_rows)
        )

    def _all(self, part: str, new: Tensor) -> Tensor:
        name = f"{self.name}.{self.calls}.{part}"
        if self.keys is not None:
            self.cache.record(name, new, self.keys, axis=2)
        return self.cache[name]
