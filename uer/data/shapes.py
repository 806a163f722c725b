"""Pads batches with unscored filler to a few fixed shapes, so that a whole step compiles once.

Filler tokens follow the real ones, have id 0 and position 0, and belong to no sequence. A filler
label reads token 0.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uer.data.batch import FILLER_LABEL, Batch, Layout, Selection, select

Shape = dict[tuple[str, ...], int]
"""The length of each axis that can vary, such as ("width",) or ("decoder", "tokens")."""
# Each shape holds batches up to so many standard deviations above the mean.
DEVIATIONS = (0.5, 2.0, 4.5)
# A shape is worth compiling only if it saves this share of the next one's tokens.
LEAST_SAVING = 0.02
# The last shape allows so much longer a sequence than any in the sample.
SPARE_WIDTH = 1.5
# For a batch that fits no shape, the last one grows by these factors until it does.
GROWTH, WIDTH_GROWTH = 1.25, 2.0


class Shapes:
    """The few shapes that suit a sample of a run's micro-batches, from the smallest up."""

    def __init__(self, sample: Sequence[Batch]) -> None:
        self.selects = 2 * sum(batch.read is not None for batch in sample) > len(sample)
        shapes = [shape_of(self._with_selection(batch)) for batch in sample]
        lengths = {axis: np.array([each.get(axis, 0) for each in shapes]) for axis in shapes[0]}
        self.constant = {axis for axis, seen in lengths.items() if seen.min() == seen.max() > 0}
        ladder = [
            {axis: self._length(axis, seen, deviations) for axis, seen in lengths.items()}
            for deviations in DEVIATIONS
        ]
        self.usual = ladder[-1:]
        for shape in reversed(ladder[:-1]):
            if token_count_of(shape) < (1 - LEAST_SAVING) * token_count_of(self.usual[0]):
                self.usual.insert(0, shape)

    def _length(self, axis: tuple[str, ...], seen: np.ndarray, deviations: float) -> int:
        """Axes that are always equal, such as a term's labels and positions, stay equal."""
        if axis in self.constant:
            return int(seen[0])
        if axis[-1] == "width":
            return _rounded(seen.max() * (SPARE_WIDTH if deviations == DEVIATIONS[-1] else 1))
        return _rounded(seen.mean() + deviations * seen.std())

    def pad(self, batch: Batch, shape: Shape | None = None) -> Batch:
        """The batch in this shape or, by default, in the smallest that holds it."""
        batch = self._with_selection(batch)
        return _padded(batch, shape or self._holding(shape_of(batch)))

    def holds(self, shape: Shape, batch: Batch) -> bool:
        return _fits(shape_of(self._with_selection(batch)), shape)

    def _holding(self, needed: Shape) -> Shape:
        grown = (self._grown(needed, times) for times in itertools.count(1))
        return next(shape for shape in itertools.chain(self.usual, grown) if _fits(needed, shape))

    def _grown(self, needed: Shape, times: int) -> Shape:
        shape = {}
        for axis, length in needed.items():
            last = self.usual[-1].get(axis, 1)
            factor = WIDTH_GROWTH if axis[-1] == "width" else GROWTH
            stays = axis in self.constant and length <= last
            shape[axis] = last if stays else _rounded(last * factor**times)
        return shape

    def _with_selection(self, batch: Batch) -> Batch:
        """Whether the last layer runs only on the tokens read is decided once for the run."""
        if self.selects and not batch.read:
            at = {term: each.numpy() for term, each in batch.at.items() if each is not None}
            if len(at) == len(batch.at):
                return dataclasses.replace(batch, read=select(batch.layout, at))
        return batch if self.selects else dataclasses.replace(batch, read=None)


def shape_of(batch: Batch) -> Shape:
    shape = _layout_shape(batch.layout)
    shape |= {("labels", term, "count"): len(labels) for term, labels in batch.labels.items()}
    shape |= {("at", term, "count"): len(at) for term, at in batch.at.items() if at is not None}
    if batch.read:
        shape |= {("read", *axis): n for axis, n in _layout_shape(batch.read.layout).items()}
    if batch.decoder:
        shape |= {("decoder", *axis): n for axis, n in shape_of(batch.decoder).items()}
    return shape


def _fits(needed: Shape, shape: Shape) -> bool:
    return all(length <= shape.get(axis, -1) for axis, length in needed.items())


def _layout_shape(layout: Layout) -> Shape:
    return {("tokens",): layout.token_count, ("width",): layout.sources.shape[1]}


def token_count_of(shape: Shape) -> int:
    return shape["tokens",] + shape.get(("decoder", "tokens"), 0)


def _rounded(length: float) -> int:
    """Up to a size that matrix kernels like, by at most 8 or 0.8%."""
    step = max(1 << max(int(length).bit_length() - 8, 0), 8)
    return max(math.ceil(length / step), 1) * step


def _part(shape: Shape, name: str) -> Shape:
    return {axis[1:]: length for axis, length in shape.items() if axis[0] == name}


def _padded(batch: Batch, shape: Shape) -> Batch:
    def positions(indices: dict[str, Any]) -> dict[str, Any]:
        return {
            term: None if at is None else _extended(at, shape["at", term, "count"])
            for term, at in indices.items()
        }

    count, read = shape["tokens",], None
    if batch.read:
        layout = _padded_layout(batch.read.layout, _part(shape, "read"))
        tokens = _extended(batch.read.tokens, layout.token_count)
        read = Selection(tokens, layout, positions(batch.read.rows))
    labels, real_labels = {}, {}
    for term, given in batch.labels.items():
        length = shape["labels", term, "count"]
        labels[term] = _extended(given, length, 0 if given.is_floating_point() else FILLER_LABEL)
        real_labels[term] = torch.from_numpy(np.arange(length) < len(given))
    return dataclasses.replace(
        batch,
        tokens=_extended(batch.tokens, count),
        segments=_extended(batch.segments, count),
        layout=_padded_layout(batch.layout, shape),
        labels=labels,
        real_labels=real_labels,
        at=positions(batch.at),
        columns={name: _extended(column, count) for name, column in batch.columns.items()},
        read=read,
        decoder=batch.decoder and _padded(batch.decoder, _part(shape, "decoder")),
    )


def _padded_layout(layout: Layout, shape: Shape) -> Layout:
    count, spare = shape["tokens",], shape["width",] - layout.sources.shape[1]
    slots = torch.from_numpy(layout.slots.numpy() + layout.rows.numpy() * spare)
    rows, positions, slots = (_extended(x, count) for x in (layout.rows, layout.positions, slots))
    sources, filled = (
        torch.from_numpy(np.pad(grid.numpy(), ((0, 0), (0, spare))))
        for grid in (layout.sources, layout.filled)
    )
    is_real = torch.from_numpy(np.arange(count) < layout.token_count)
    return Layout(layout.offsets, rows, positions, slots, sources, filled, is_real)


def _extended(values: Tensor, count: int, filler: int = 0) -> Tensor:
    given = values.numpy()
    extended = np.full((count, *given.shape[1:]), filler, given.dtype)
    extended[: len(given)] = given
    return torch.from_numpy(extended)
