"""One training example, as a DataLoader builds it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from uer.errors import UerError
from uer.text.base import Tokenizer
from uer.text.template import Template

NO_ORIGIN = -1


class Prediction(NamedTuple):
    labels: np.ndarray
    at: np.ndarray | None


@dataclass(slots=True)
class Example:
    """A sequence for the encoder, and what each loss term is to predict from it."""

    tokens: np.ndarray
    segments: np.ndarray | None = None
    origin: np.ndarray = None  # type: ignore[assignment]
    """From `DataLoader.frame`: each token's index in the dataset, or -1 for a special token."""
    decoder_tokens: np.ndarray | None = None
    before: int | None = None
    after: int | None = None
    """In a window cut from a longer text, the ids of the tokens on either side."""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """More inputs, with one value for each token."""
    terms: dict[str, Prediction] = field(default_factory=dict)
    averaged: tuple[str, ...] = ()

    def predict(self, term: str, labels: Any, at: Any = None) -> Self:
        """Adds a loss term, whose count is the number of `labels`.

        `at` is the position or positions whose hidden states the Loss reads; by default all, and
        with "mean", their mean.
        """
        if term in self.terms:
            raise UerError(f"Two targets predict the term {term!r}. Rename one, or drop one.")
        if isinstance(at, str) and at == "mean":
            at, self.averaged = None, (*self.averaged, term)
        positions = None if at is None else np.array(at, np.int64, ndmin=1)
        self.terms[term] = Prediction(np.array(labels, ndmin=1), positions)
        return self

    @classmethod
    def framed(
        cls,
        tokenizer: Tokenizer,
        *texts: Sequence[int] | np.ndarray,
        template: Template | None = None,
    ) -> Self:
        """The texts in the tokenizer's template, such as `[CLS] first [SEP] second [SEP]`."""
        template = template or tokenizer.template
        parts: list[Any] = [part for text in texts for part in (template.between, text)]
        parts = [template.start, *parts[1:], template.end if texts else ()]
        tokens = np.concatenate(parts, dtype=np.int64, casting="unsafe")
        if not len(tokens):  # An encoder needs something to read.
            return cls(np.array([tokenizer.id("cls")]))
        if len(texts) < 2:
            return cls(tokens)
        segments = np.zeros(len(tokens), np.int64)
        segments[len(template.start) + len(texts[0]) + len(template.between) :] = (
            template.second_segment
        )
        return cls(tokens, segments)


def fitted_lengths(lengths: Sequence[int], room: int) -> list[int]:
    """The lengths of one text or two after cutting them to share `room`, the longer first."""
    if len(lengths) == 1:
        return [min(lengths[0], room)]
    first = min(lengths[0], max(room - lengths[1], (room + 1) // 2))
    return [first, min(lengths[1], room - first)]
