"""A batch: the tokens of its examples end to end, with no padding."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from uer.data.example import Example
from uer.errors import UerError

Visibility = Literal["full", "causal", "prefix", "split"]
"""What an encoder lets a position see. In `split`, half of the state looks each way."""
# If heads read a larger share of the tokens than this, computing those alone does not pay.
MOST_SELECTED = 0.75
FILLER_LABEL = -100
"""An integer label that is not scored. It is torch's `ignore_index` too."""


@dataclass
class Layout:
    """Where flat tokens lie in their sequences, and in a padded grid of one row per sequence.

    Inside a built-in stack of layers, `rows` and `positions` may end in zeros for filler rows: see
    `uer.kernels.shapes`. A plugin sees filler only if it asks for fixed shapes.
    """

    offsets: Tensor
    """Where each sequence starts, and the last one ends."""
    rows: Tensor
    """Each token's sequence."""
    positions: Tensor
    """Each token's position in its sequence."""
    slots: Tensor
    """Each token's place in the flattened grid."""
    sources: Tensor
    """For each place in the grid, its token; token 0 stands in for padding."""
    filled: Tensor
    """Which places in the grid hold a token."""
    is_real: Tensor | None = None
    """In a batch of fixed shape, which tokens are not filler. Filler belongs to no sequence."""

    @classmethod
    def of(cls, lengths: np.ndarray, positions: np.ndarray | None = None) -> Self:
        offsets = np.append(0, lengths.cumsum())
        longest = int(lengths.max())
        width = 1 if longest <= 1 else longest + -longest % 8  # Few widths mean few kernels.
        filled = np.arange(width) < lengths[:, None]
        rows, columns = filled.nonzero()
        slots = rows * filled.shape[1] + columns
        sources = np.zeros(filled.shape, np.int64)
        sources[filled] = np.arange(len(rows))
        positions = columns if positions is None else positions
        arrays = (offsets.astype(np.int32), rows, positions, slots, sources, filled)
        return cls(*(torch.from_numpy(np.ascontiguousarray(array)) for array in arrays))

    @property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    @property
    def token_count(self) -> int:
        return len(self.slots)

    @functools.cached_property
    def position_count(self) -> int:
        """One more than the furthest position. Kept, since reading it waits for a GPU."""
        return int(self.positions.max()) + 1

    def to(self, device: torch.device) -> Self:
        return _moved(self, device)

    def pad(self, flat: Tensor) -> Tensor:
        """[tokens, ...] to [sequences, width, ...], with zeros after each sequence."""
        grid = flat.index_select(0, self.sources.flatten()).unflatten(0, self.sources.shape)
        return grid.masked_fill(~self.filled.view(*self.filled.shape, *[1] * (flat.dim() - 1)), 0)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.slots)

    def write(self, flat: Tensor, into: Tensor) -> None:
        """Sets `into[sequence, position]` for each token."""
        count = self.token_count
        into[self.rows[:count], self.positions[:count]] = flat[:count]

    def mean(self, flat: Tensor) -> Tensor:
        """[tokens, size] to each sequence's mean, [sequences, size]."""
        return self.pad(flat.float()).sum(1) / self.lengths[:, None]


@dataclass
class Selection:
    """The tokens that some head reads, when that is not all of them."""

    tokens: Tensor
    layout: Layout
    rows: dict[str, Tensor]
    """For each term, which of the selected tokens it reads."""


@dataclass
class Batch:
    tokens: Tensor
    segments: Tensor
    layout: Layout
    labels: dict[str, Tensor] = field(default_factory=dict)
    at: dict[str, Tensor | None] = field(default_factory=dict)
    """For each term, the indices into `tokens` that it reads, or None for all."""
    averaged: tuple[str, ...] = ()
    """The terms that read each sequence's mean state."""
    columns: dict[str, Tensor] = field(default_factory=dict)
    read: Selection | None = None
    """The tokens that `at` names, if they are few enough to be worth computing alone."""
    decoder: "Batch | None" = None
    real_labels: dict[str, Tensor] = field(default_factory=dict)
    """Set in a batch of fixed shape. Read it through `scored`."""

    def scored(self, term: str) -> Tensor:
        """For each of the term's labels, whether it counts: false for filler."""
        if term in self.real_labels:
            return self.real_labels[term]
        return self.tokens.new_ones(len(self.labels[term]), dtype=torch.bool)

    @property
    def counts(self) -> dict[str, int]:
        return {term: len(labels) for term, labels in self.labels.items()}

    @property
    def token_count(self) -> int:
        return len(self.tokens) + (self.decoder.token_count if self.decoder else 0)

    def with_tokens(self, tokens: Tensor) -> Self:
        """The same batch with other input ids."""
        return dataclasses.replace(self, tokens=tokens)

    def to(self, device: torch.device) -> Self:
        return _moved(self, device)


def _moved(value: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return value
    if isinstance(value, Tensor):
        # Only a copy from pinned memory leaves the host free to run ahead.
        source = value.pin_memory() if device.type == "cuda" else value
        return source.to(device, non_blocking=True)
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, Batch | Layout | Selection):
        parts = {part.name: getattr(value, part.name) for part in dataclasses.fields(value)}
        return type(value)(**_moved(parts, device))
    return value


def collate(examples: Sequence[Example]) -> Batch:
    terms = examples[0].terms.keys()
    if any(example.terms.keys() != terms for example in examples):
        raise UerError(
            "Every example must predict the same terms. Where an example has nothing to "
            "predict, call predict with empty labels and positions."
        )
    lengths = np.array([len(example.tokens) for example in examples])
    starts = lengths.cumsum() - lengths
    tokens = np.concatenate([e.tokens for e in examples], dtype=np.int64, casting="unsafe")
    segments = np.zeros(len(tokens), np.int64)
    for example, start in zip(examples, starts.tolist(), strict=True):
        if example.segments is not None:
            segments[start : start + len(example.tokens)] = example.segments
    batch = Batch(torch.from_numpy(tokens), torch.from_numpy(segments), Layout.of(lengths))

    batch.averaged = examples[0].averaged
    for name in examples[0].columns:
        batch.columns[name] = _joined([np.asarray(e.columns[name]) for e in examples])
        if len(batch.columns[name]) != len(tokens):
            raise UerError(f"The column {name!r} must have one value for each token.")

    at: dict[str, np.ndarray] = {}
    for term in terms:
        labels, positions = zip(*(example.terms[term] for example in examples), strict=True)
        batch.labels[term] = _joined(labels)
        if positions[0] is not None:
            at[term] = _flat_positions(term, positions, starts, lengths)
        batch.at[term] = torch.from_numpy(at[term]) if term in at else None
    if at and len(at) == len(terms):
        batch.read = select(batch.layout, at, MOST_SELECTED)
    if examples[0].decoder_tokens is not None:
        batch.decoder = collate([Example(np.asarray(e.decoder_tokens)) for e in examples])
    return batch


def _joined(labels: Sequence[np.ndarray]) -> Tensor:
    # An empty list is a float array to NumPy, and must not turn the others' ids into floats.
    given = [each for each in labels if len(each)]
    joined = np.concatenate(given) if given else labels[0].astype(np.int64)
    return torch.from_numpy(joined.astype(np.float32 if joined.dtype.kind == "f" else np.int64))


def _flat_positions(
    term: str, positions: Sequence[np.ndarray], starts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Positions within examples, negative ones included, as indices into the flat tokens."""
    counts = [len(each) for each in positions]
    local = np.concatenate([each for each in positions if len(each)] or positions)
    per_row = (-1, *[1] * (local.ndim - 1))
    limits, firsts = (each.repeat(counts).reshape(per_row) for each in (lengths, starts))
    if ((local >= limits) | (local < -limits)).any():
        raise UerError(f"The term {term!r} reads a position outside its example.")
    return local % limits + firsts


def select(
    layout: Layout, at: dict[str, np.ndarray], most: float | None = None
) -> Selection | None:
    """The tokens that terms read. With `most`, None if they are none, or above that share."""
    is_read = np.zeros(len(layout.rows), bool)
    is_read[np.concatenate(list(at.values()), axis=None)] = True
    tokens = is_read.nonzero()[0]
    if most is not None and not 0 < len(tokens) <= len(is_read) * most:
        return None
    lengths = np.bincount(layout.rows.numpy()[tokens], minlength=len(layout.sources))
    return Selection(
        torch.from_numpy(tokens),
        Layout.of(lengths, layout.positions.numpy()[tokens]),
        {term: torch.from_numpy(tokens.searchsorted(flat)) for term, flat in at.items()},
    )
