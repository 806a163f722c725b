"""The markers that a model expects around one text, between two, and around its own."""

from typing import NamedTuple, Self

import tokenizers

PROBE_ID = 2**31


class Template(NamedTuple):
    """`start a end`, or `start a between b end`. Each end has one marker or none."""

    start: tuple[int, ...]
    between: tuple[int, ...]
    end: tuple[int, ...]
    second_segment: int = 1

    def markers(self, texts: int) -> int:
        """How many places it takes in a sequence of so many texts."""
        return len(self.start) + len(self.between) * max(texts - 1, 0) + len(self.end)

    @classmethod
    def of(cls, processor: tokenizers.processors.PostProcessor | None) -> Self | None:
        """What a post-processor adds, or None if that has another form."""
        probe = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": PROBE_ID}, "a"))
        if processor:
            probe.post_processor = processor
        single, pair = tuple(probe.encode("a").ids), probe.encode("a", "a")
        ids = tuple(pair.ids)
        if ids.count(PROBE_ID) != 2:
            return None
        first, second = (at for at, token in enumerate(ids) if token == PROBE_ID)
        start, between, end = ids[:first], ids[first + 1 : second], ids[second + 1 :]
        fits = single == (*start, PROBE_ID, *end) and len(start) < 2 and len(end) < 2
        return cls(start, between, end, min(pair.type_ids[second], 1)) if fits else None


class Decoding(NamedTuple):
    """The markers with which a model starts and ends a text that it writes."""

    start: tuple[int, ...]
    """A decoder's first input, and then any marker that it writes before the text."""
    ends: tuple[int, ...]
    """Any of them stops generation. Training teaches the first."""
    forces_start: bool = False
    """Whether generation leaves no choice about the marker before the text."""
    forces_end: bool = False
    """Whether the last token that generation has room for must be an end."""

    def forced(self, max_length: int) -> dict[int, int]:
        """The tokens about which there is no choice, by the length that they give the text."""
        first = {1: self.start[-1]} if self.forces_start else {}
        return first | ({max_length: self.ends[0]} if self.forces_end else {})
