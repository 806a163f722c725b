"""The base for targets that learn from two stretches of one document."""

import dataclasses
import functools

import numpy as np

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
        return Windows(self.texts, self.seq_length - 3)

    def check(self) -> None:
        if len(self.dataset.lines) == len(self.dataset.records):
            raise UerError(
                f"Every document in {self.dataset.name} is a single line, so no sentence has a "
                "next one. Put one sentence on each line, or preprocess with --split_sentences, "
                "or use --target mlm."
            )

    def halves(self, index: int, rng: np.random.Generator) -> tuple[range, range]:
        return self.cut(self.rows[index].spans[0], rng)

    def cut(self, span: range, rng: np.random.Generator) -> tuple[range, range]:
        """At a random line break or, in a span that has none, at a random token."""
        first_line, last_line = self.dataset.line_at(span[0]), self.dataset.line_at(span[-1])
        if first_line < last_line:
            line = first_line + 1 + int(rng.random() * (last_line - first_line))
            at = self.dataset.line(line).start - span.start
        else:
            at = 1 + int(rng.random() * (len(span) - 1))
        return span[:at], span[at:]
