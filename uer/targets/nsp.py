"""Next-sentence prediction. Label 0 is a true continuation; label 1, text of another document."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

import uer

TRIES_FOR_A_MATCH = 8


@dataclass
class NspOptions:
    short_seq_prob: float = uer.option(
        0.1, "the share of pairs cut to a random length", minimum=0, maximum=1
    )


class NspDataLoader(uer.PairDataLoader):
    def check(self) -> None:
        if len(self.texts.units) < 2:
            raise uer.UerError(
                f"{self.dataset.name} has fewer than two documents, so no pair can have a random "
                "second half. Put a blank line between documents, or use --target mlm."
            )
        super().check()

    def example(self, index: int, rng: np.random.Generator) -> uer.Example:
        span = self.rows[index].spans[0]
        shorten, is_random, size, place = rng.random(4).tolist()
        if self.training and shorten < self.options.short_seq_prob:
            length = 2 + int(size * (len(span) - 1))
            span = span[int(place * (len(span) - length + 1)) :][:length]
        first, second = self._cut(span, rng)
        if is_random < 0.5:
            second = self._random_second(second, self.room(2) - len(first), rng)
        return self.frame(first, second).predict("nsp", is_random < 0.5, at=self.summary_position)

    def _cut(self, span: range, rng: np.random.Generator) -> tuple[range, range]:
        """At a random line break or, in a span that has none, at a random token."""
        first_line, last_line = self.dataset.line_at(span[0]), self.dataset.line_at(span[-1])
        if first_line < last_line:
            line = first_line + 1 + int(rng.random() * (last_line - first_line))
            at = self.dataset.line(line).start - span.start
        else:
            at = 1 + int(rng.random() * (len(span) - 1))
        return span[:at], span[at:]

    def _random_second(self, true: range, room: int, rng: np.random.Generator) -> range:
        """Text of another document, shaped like the true second half so that shape tells nothing.

        It has about the same length, and starts and ends at a line break where the true half does.
        """
        dataset = self.dataset
        line = dataset.line_at(true.start)
        own = dataset.document(dataset.record_of(line))
        starts_line = dataset.line(line).start == true.start
        ends_line = dataset.line(dataset.line_at(true[-1])).stop == true.stop
        for _ in range(TRIES_FOR_A_MATCH):
            document, start = self._other_document(own, rng)
            line_span = dataset.line(dataset.line_at(start))
            if starts_line:
                start = line_span.start
            elif ends_line:
                start = max(line_span.stop - len(true), line_span.start)
            stop = min(start + len(true), document.stop)
            if not ends_line:
                if stop - start == len(true):
                    break
                continue
            last = dataset.line(dataset.line_at(stop - 1))
            ends = [end for end in (last.start, last.stop) if start < end <= start + room]
            if ends:
                return range(start, min(ends, key=lambda end: abs(end - stop)))
        return range(start, stop)

    def _other_document(self, own: range, rng: np.random.Generator) -> tuple[range, int]:
        """A random token outside this document, and the document that holds it."""
        tokens = self.texts.tokens
        choice = int(rng.random() * (len(tokens) - len(own)))
        token = tokens[choice]
        token = token if token < own.start else tokens[choice + len(own)]
        return self.dataset.document(self.dataset.record_of(self.dataset.line_at(token))), token


class NspLoss(uer.Loss):
    head_form = "next_sentence"

    def __init__(self, encoder: uer.Encoder, schema: uer.Schema, options: NspOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = uer.SequenceHead(encoder, classes=2)

    def forward(self, hidden: dict[str, Tensor], batch: uer.Batch) -> uer.Terms:
        return {"nsp": uer.cross_entropy(self.head(hidden["nsp"]), batch.labels["nsp"])}


uer.register_target("nsp", NspDataLoader, NspLoss, uer.Trainer, NspOptions, fixed_shapes=True)
