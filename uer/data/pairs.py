"""The base for targets that learn from two stretches of one document."""

import dataclasses
import functools

import numpy as np

from uer.data.example import fitted_lengths
from uer.data.loader import DataLoader
from uer.data.windows import Texts, Windows
from uer.errors import UerError


class PairDataLoader(DataLoader):
    """An index names a fixed window of a document, which `halves` cuts in two."""

    whole_records = True

    @functools.cached_property
    def texts(self) -> Texts:
        filters = self.context.sequences
        filters = dataclasses.replace(filters, min_length=max(filters.min_length, 2))
        return Texts(self.dataset, filters, whole_records=True)

    @functools.cached_property
    def rows(self) -> Windows:
        if self.room(2) < 2:
            raise UerError(f"--seq_length {self.seq_length} leaves no room for a pair. Raise it.")
        return Windows(self.texts, self.room(2))

    def check(self) -> None:
        if len(self.dataset.lines) == len(self.dataset.records):
            raise UerError(
                f"Every document in {self.dataset.name} is a single line, so no sentence has a "
                "next one. Put one sentence on each line, or preprocess with --split_sentences, "
                "or use --target mlm."
            )

    def halves(self, index: int, rng: np.random.Generator) -> tuple[range, range]:
        """Two neighbouring stretches that fit one sequence, and whose ends look alike.

        Both are whole lines or both are ragged, or else punctuation would tell which came first.
        """
        (span,), dataset, room = self.rows[index].spans, self.dataset, self.room(2)
        # The lines that start in the window, so that each line belongs to one window.
        first, last = dataset.line_at(span.start - 1) + 1, dataset.line_at(span[-1])
        if first >= last:
            inner = span[1:-1] if len(span) > 3 else span
            at = rng.integers(1, len(inner))
            return inner[:at], inner[at:]
        middle, start_of = int(rng.integers(first, last)) + 1, dataset.line_offsets.item
        while start_of(last + 1) - start_of(first) > room and last - first > 1:
            drops_first = middle - first > 1 and (last == middle or rng.random() < 0.5)
            first, last = (first + 1, last) if drops_first else (first, last - 1)
        left = range(start_of(first), start_of(middle))
        right = range(start_of(middle), start_of(last + 1))
        lengths = fitted_lengths([len(left), len(right)], room)
        return left[: lengths[0]], right[: lengths[1]]
