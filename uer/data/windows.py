"""Cuts a dataset's text into windows that fit a sequence. No text is left out unasked."""

import bisect
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uer.data.dataset import Dataset
from uer.data.ranges import BLOCK, Ranges
from uer.settings import option


@dataclass
class LengthOptions:
    """Length filters"""

    min_length: int = option(1, "leave out texts of fewer tokens", minimum=1, maximum=10**12)
    max_length: int | None = option(
        None, "leave out texts of more tokens", minimum=1, maximum=10**12
    )
    min_words: int = option(0, "leave out texts of fewer words", minimum=0, maximum=10**12)

    def keeps(self, dataset: Dataset, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Which of these stretches of tokens, which do not overlap, pass the filters."""
        kept = (stops - starts >= self.min_length) & (stops - starts <= (self.max_length or np.inf))
        if self.min_words:
            order = np.lexsort((stops, starts))
            kept[order] &= _word_counts(dataset, starts[order], stops[order]) >= self.min_words
        return kept


def _word_counts(dataset: Dataset, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(starts), np.int64)
    for low in range(starts[0], stops[-1], BLOCK):
        high = min(low + BLOCK, stops[-1])
        inside = slice(stops.searchsorted(low, "right"), starts.searchsorted(high))
        if inside.start < inside.stop:
            before = np.append(0, dataset.word_starts(np.arange(low, high)).cumsum())
            counts[inside] += before[stops[inside].clip(low, high) - low]
            counts[inside] -= before[starts[inside].clip(low, high) - low]
    return counts


class Texts:
    """The lines or whole records of a dataset that pass the length filters."""

    def __init__(self, dataset: Dataset, filters: LengthOptions, whole_records: bool) -> None:
        self.dataset, self.whole_records = dataset, whole_records
        every = dataset.records if whole_records else dataset.lines
        self.units = Ranges.joined(
            [Ranges.of(ids[filters.keeps(dataset, *self.bounds(ids))]) for ids in every.blocks()]
        )
        self.left_out = len(every) - len(self.units)

    @functools.cached_property
    def tokens(self) -> Ranges:
        return Ranges(self.first_token(self.units.starts), self.first_token(self.units.stops))

    def first_token(self, units: np.ndarray) -> np.ndarray:
        lines = self.dataset.record_offsets[units] if self.whole_records else units
        return self.dataset.line_offsets[lines].astype(np.int64)

    def bounds(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.whole_records:
            return self.dataset.bounds_alone(units)
        return self.first_token(units), self.first_token(units + 1)

    def span(self, unit: int) -> range:
        return self.dataset.document(unit) if self.whole_records else self.dataset.line_alone(unit)


class Row(NamedTuple):
    """Stretches of tokens, with a separator between each two."""

    spans: list[range]
    opens: bool
    """Whether the first stretch starts its text."""
    closes: bool
    """Whether the last stretch ends its text."""


def window_count(text: range, room: int) -> int:
    return max(-(-len(text) // room), 1)


def window(text: range, room: int, part: int) -> range:
    """One of the fewest near-equal parts of a text that fit `room`."""
    parts = window_count(text, room)
    return text[len(text) * part // parts : len(text) * (part + 1) // parts]


class Windows:
    """Each text in as few near-equal windows as fit `room`.

    Every text has a first window, so only the texts that need more take any memory.
    """

    def __init__(self, texts: Texts, room: int) -> None:
        self.texts, self.room = texts, room
        long_units, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for units in texts.units.blocks():
            starts, stops = texts.bounds(units)
            is_long = stops - starts > room
            long_units.append(units[is_long])
            counts.append(-((starts - stops)[is_long] // room))
        self._long_units = np.concatenate(long_units)
        self._later = Ranges(np.ones_like(self._long_units), np.concatenate(counts))

    def __len__(self) -> int:
        return len(self.texts.units) + len(self._later)

    def __getitem__(self, index: int) -> Row:
        if index < len(self.texts.units):
            unit, part = self.texts.units[index], 0
        else:
            which, part = self._later.locate(index - len(self.texts.units))
            unit = self._long_units.item(which)
        text = self.texts.span(unit)
        span = window(text, self.room, part)
        return Row([span], span.start == text.start, span.stop == text.stop)


class PackedRows:
    """All the texts as one stream, a separator after each, cut into rows of `room` places."""

    def __init__(self, texts: Texts, room: int) -> None:
        self.texts, self.room = texts, room
        units = texts.units
        # Text u starts at first_token(u) + u, counting one separator for each text before it.
        self._places = Ranges(
            texts.first_token(units.starts) + units.starts,
            texts.first_token(units.stops) + units.stops,
        )

    def __len__(self) -> int:
        return -(-(len(self._places) - 1) // self.room)

    def __getitem__(self, index: int) -> Row:
        spans: list[range] = []
        at, end = index * self.room, min((index + 1) * self.room, len(self._places) - 1)
        unit, run_end = 0, 0
        while True:
            run, place = self._places.locate(at)
            if place >= run_end:
                units = range(self.texts.units.starts.item(run), self.texts.units.stops.item(run))
                unit = units[bisect.bisect_right(units, place, key=self._first_place) - 1]
                run_end = self._places.stops.item(run)
            text = self.texts.span(unit)
            if not spans:
                opens = place - unit == text.start
            spans.append(range(place - unit, min(text.stop, place - unit + end - at)))
            at, unit = at + len(spans[-1]) + 1, unit + 1
            if at > end:
                return Row(spans, opens, spans[-1].stop == text.stop)

    def _first_place(self, unit: int) -> int:
        return self.texts.span(unit).start + unit
