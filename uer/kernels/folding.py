"""Lets short sequences share a row of the attention grid, so that less of it is padding."""

import dataclasses

import numpy as np
import torch

from uer.data.batch import Layout
from uer.kernels.switches import FAST

# Shared rows need a mask for each pair of tokens, so the grid must shrink to this share or less.
WORTH_FOLDING = 0.7


def folded(queries: Layout, keys: Layout) -> tuple[Layout, Layout] | None:
    """Both layouts on grids of fewer rows, or None if that would not pay."""
    count, width = keys.filled.shape
    if not (keys.rows.is_cpu and FAST.folding) or torch.compiler.is_compiling():
        return None
    has_filler = queries.is_real is not None or keys.is_real is not None
    if has_filler or keys.token_count > WORTH_FOLDING * count * width:
        return None
    # Few widths mean few kernels, and softmax takes 32 numbers at a time.
    grid_rows = _first_fit(keys.lengths.numpy(), width + -width % 32)
    new_keys = _on_grid_rows(keys, grid_rows)
    new_queries = new_keys if queries is keys else _on_grid_rows(queries, grid_rows)
    pairs = new_queries.filled.numel() * new_keys.filled.shape[1]
    pays = pairs < WORTH_FOLDING * queries.filled.numel() * width
    return (new_queries, new_keys) if pays else None


def _first_fit(lengths: np.ndarray, width: int) -> np.ndarray:
    """Each sequence's row in the grid. Longest first, each takes the first row that has room."""
    room, grid_rows = np.full(len(lengths), width), np.empty(len(lengths), int)
    for sequence in np.argsort(-lengths, kind="stable"):
        grid_rows[sequence] = row = (room >= lengths[sequence]).argmax()
        room[row] -= lengths[sequence]
    return grid_rows


def _on_grid_rows(layout: Layout, grid_rows: np.ndarray) -> Layout:
    token_rows = grid_rows.repeat(layout.lengths.numpy())
    grid = Layout.of(np.bincount(token_rows, minlength=grid_rows.max() + 1))
    order = torch.from_numpy(token_rows.argsort(kind="stable"))
    slots = torch.empty_like(order).index_copy_(0, order, grid.slots)
    return dataclasses.replace(layout, slots=slots, sources=order[grid.sources], filled=grid.filled)
