"""Lets short sequences share a row of the attention grid, so that less of it is padding."""

import dataclasses

import numpy as np
import torch

from uer.data.batch import Layout

# Shared rows need a mask for each pair of tokens, which a small saving does not pay for.
WORTH_FOLDING = 0.7


def folded(queries: Layout, keys: Layout) -> tuple[Layout, Layout] | None:
    """Both layouts in fewer rows, with a sequence in the same row of each, if that pays."""
    count, width = keys.filled.shape
    if not keys.rows.is_cpu or len(keys.rows) > WORTH_FOLDING * count * width:
        return None
    # Few widths mean few kernels, and softmax takes 32 numbers at a time.
    homes = _first_fit(keys.lengths.numpy(), width + -width % 32)
    new_keys = _rehoused(keys, homes)
    new_queries = new_keys if queries is keys else _rehoused(queries, homes)
    pairs = new_queries.filled.numel() * new_keys.filled.shape[1]
    pays = pairs < WORTH_FOLDING * queries.filled.numel() * width
    return (new_queries, new_keys) if pays else None


def _first_fit(lengths: np.ndarray, width: int) -> np.ndarray:
    """Longest first, each sequence takes the first row that has room."""
    rooms, homes = np.full(len(lengths), width), np.empty(len(lengths), int)
    for index in np.argsort(-lengths, kind="stable"):
        homes[index] = home = (rooms >= lengths[index]).argmax()
        rooms[home] -= lengths[index]
    return homes


def _rehoused(layout: Layout, homes: np.ndarray) -> Layout:
    rows = homes[layout.rows.numpy()]
    grid = Layout.of(np.bincount(rows, minlength=homes.max() + 1))
    order = torch.from_numpy(rows.argsort(kind="stable"))
    slots = torch.empty_like(order).index_copy_(0, order, grid.slots)
    return dataclasses.replace(layout, slots=slots, sources=order[grid.sources], filled=grid.filled)
