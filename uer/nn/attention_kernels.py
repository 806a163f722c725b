"""Ways to attend over flat tokens, each set up once for a batch and shared by its layers.

All take queries, keys and values of shape [tokens, heads, size], a dropout rate, and the table of
relative positions if there is one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.data.batch import Batch, Layout
from uer.nn.basics import dropout, with_rows
from uer.nn.cache import Cache

Kernel = Callable[[Tensor, Tensor, Tensor, float, Tensor | None], Tensor]
# Up to here, plain matrix products on a CPU beat torch's fused kernel, and fit in memory.
LONGEST_UNFUSED = 1024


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
        """Each pair's row in the table of relative positions: [sequences, 1, queries, keys]."""
        if self.reach is None:
            return None
        ahead = key_positions - queries.positions[queries.sources][:, None, :, None]
        return ahead.clamp(-self.reach, self.reach) + self.reach

    def visible(self, queries: Layout, key_positions: Tensor, filled: Tensor) -> Tensor:
        """[sequences, queries or 1, keys]"""
        visible = filled[:, None, :]
        if self.causal or self.window:
            behind = queries.positions[queries.sources][:, :, None] - key_positions
            allowed = behind >= 0 if self.causal else torch.ones_like(behind, dtype=torch.bool)
            if self.prefix_of:
                segments = self.prefix_of.segments[self.prefix_of.layout.sources]
                allowed = allowed | (segments == 0)[:, None, :]
            visible = visible & allowed
            if self.window:
                visible = visible & (behind.abs() <= self.window)
        return visible


def _bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    # Finite, so that a padding query that sees nothing gives no NaN.
    hidden = torch.full_like(visible, torch.finfo(dtype).min / 2, dtype=dtype)
    return hidden.masked_fill_(visible, 0)[:, None]


class _Gather(torch.autograd.Function):
    """Row selection whose backward pass is a selection too, far cheaper than adding rows up."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, is_real: Tensor) -> Tensor:
        ctx.save_for_backward(inverse, is_real)
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        inverse, is_real = ctx.saved_tensors
        return grad.contiguous().index_select(0, inverse) * is_real, None, None, None


class Grid:
    """Pads and transposes in one step: [rows, heads, size] to [sequences, heads, width, size]."""

    def __init__(self, layout: Layout, rows: int, heads: int, dtype: torch.dtype) -> None:
        width = layout.sources.shape[1]
        head = torch.arange(heads, device=layout.slots.device)
        self.to_grid = layout.sources[:, None, :] * heads + head[:, None]
        first_head = layout.slots + layout.rows * (heads - 1) * width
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


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    rate: float,
    table: Tensor | None,
    rows: Tensor | None,
) -> Tensor:
    if table is None and (not q.is_cpu or (not rate and not 1 < q.shape[2] <= LONGEST_UNFUSED)):
        return F.scaled_dot_product_attention(q, k, v, bias, rate)
    scores = q @ k.mT
    if table is not None and rows is not None:
        # Products with the table's few rows stand in for a vector for every pair of positions.
        rows = rows.expand(scores.shape)
        scores = scores + (q @ table.T).gather(-1, rows)
    weights = torch.add(bias, scores, alpha=q.shape[-1] ** -0.5).softmax(-1)
    weights = dropout(weights, rate, training=True)
    if table is None or rows is None:
        return weights @ v
    by_distance = weights.new_zeros(*weights.shape[:-1], len(table)).scatter_add(-1, rows, weights)
    return weights @ v + by_distance @ table


class Padded:
    """The portable kernel: sequences are padded for the attention product alone."""

    def __init__(
        self, queries: Layout, keys: Layout, sight: Sight, grids: tuple[Grid, Grid]
    ) -> None:
        self.query_grid, self.key_grid = grids
        positions = torch.arange(keys.filled.shape[1], device=keys.filled.device)
        visible = sight.visible(queries, positions, keys.filled)
        self.bias = _bias(visible, self.key_grid.flat_is_real.dtype)
        self.table_rows = sight.table_rows(queries, positions)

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
        self.capacity = cache.capacity if keys is None or sight.causal else keys.filled.shape[1]
        if keys is not None:
            cache.record(name, torch.ones_like(keys.rows, dtype=torch.bool), keys, self.capacity)
        self.width = int(cache[name].sum(1).max())
        filled = cache[name][:, : self.width]
        positions = torch.arange(self.width, device=filled.device)
        self.bias = _bias(sight.visible(queries, positions, filled), grid.flat_is_real.dtype)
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
            self.cache.record(name, new, self.keys, self.capacity)
        return self.cache[name][:, : self.width].transpose(1, 2)
