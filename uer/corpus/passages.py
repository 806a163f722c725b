"""Gives a document the ids of its whole text, a bounded passage at a time, and finds its lines."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from uer.corpus.reader import Line
from uer.text.base import Encoded, Tokenizer

PASSAGE_CHARACTERS = 2**16
CONTEXT_CHARACTERS = 2**10
LONGEST_SPELLING = len("<0xE3><0x80><0x80>")  # Of one whitespace character, in pieces.
SPACE_MARKERS = "▁Ġ "

Seam = tuple[str, ...]
"""The text before and after a cut between two passages. A document's own ends have none."""


class Passage(NamedTuple):
    """Neighbouring lines of a document, which hold the whitespace between them too."""

    lines: list[str]
    opening: Seam
    closing: Seam

    @property
    def in_context(self) -> str:
        return "".join([*self.opening[:1], *self.lines, *self.closing[1:]])


class LinesAlone(NamedTuple):
    """Each line's length without the whitespace around it, and ids that its document lacks."""

    lengths: np.ndarray
    copies: Encoded


def joins_plainly(tokenizer: Tokenizer, cuts_inside_lines: bool = False) -> bool:
    """Whether the ids of lines, end to end, are those of their whole text, as in WordPiece."""
    cases = [("a.", gap, "b") for gap in ("\n", " ", " \t\n\n  ")]
    cases += [("a。", "", "b")] * cuts_inside_lines
    return not tokenizer.encodes_whitespace and all(
        np.array_equal(
            tokenizer.encode_lines([gap + left + gap + right + gap]).ids,
            tokenizer.encode_lines([left, right]).ids,
        )
        for left, gap, right in cases
    )


def passages_of(lines: Iterable[Line]) -> Iterator[Passage]:
    """The text alone decides where they are cut."""
    held = None
    for texts, starts_document in _runs(lines):
        seam: Seam = ()
        if held and not starts_document:
            visible = texts[0].lstrip()
            held.lines[-1] += texts[0].removesuffix(visible)
            texts[0], before = visible, "".join(held.lines)
            start = max(len(before.rstrip()) - CONTEXT_CHARACTERS, 0)
            seam = before[start:], "".join(texts)[:CONTEXT_CHARACTERS]
        if held:
            yield held._replace(closing=seam)
        held = Passage(texts, seam, ())
    if held:
        yield held


def _runs(lines: Iterable[Line]) -> Iterator[tuple[list[str], bool]]:
    texts: list[str] = []
    size, starts_document = 0, True
    for line in lines:
        if texts and (line.starts_record or size >= PASSAGE_CHARACTERS):
            yield texts, starts_document
            texts, size, starts_document = [], 0, line.starts_record
        texts.append(line.text)
        size += len(line.text)
    if texts:
        yield texts, starts_document


def encode_passages(tokenizer: Tokenizer, passages: list[Passage]) -> tuple[Encoded, LinesAlone]:
    """The documents' ids, divided among their lines, and those lines as they are alone."""
    encoded = _EncodedTexts(tokenizer, (text for each in passages for text in _needed(each)))
    whole, copies, lengths = [], [], []
    for passage in passages:
        ids, word_starts, _ = encoded[passage.in_context]
        # Both neighbours divide their seam's ids at the same token, so none is lost or doubled.
        start, stop = encoded.sides(passage.opening)[0], encoded.sides(passage.closing)[1]
        ids, word_starts = ids[start : len(ids) - stop], word_starts[start : len(ids) - stop].copy()
        firsts = encoded.first_tokens(passage.lines, ids)
        word_starts[firsts[firsts < len(ids)]] = True
        whole.append(Encoded(ids, word_starts, np.diff(firsts, append=len(ids))))
        alone = _joined([encoded[line.strip()] for line in passage.lines])
        lengths.append(alone.lengths)
        shared = _opens_each_line(alone, whole[-1])
        copies.append(Encoded(ids[:0], word_starts[:0], 0 * alone.lengths) if shared else alone)
    return _joined(whole), LinesAlone(np.concatenate(lengths), _joined(copies))


def _needed(passage: Passage) -> list[str]:
    parts = [*passage.lines, *passage.opening, *passage.closing]
    seams = "".join(passage.opening), "".join(passage.closing)
    return [passage.in_context, *seams, *map(str.strip, parts)]


def _joined(parts: list[Encoded]) -> Encoded:
    return Encoded(*map(np.concatenate, zip(*parts, strict=True)))


def _opens_each_line(alone: Encoded, whole: Encoded) -> bool:
    spare = whole.lengths - alone.lengths
    places = np.arange(len(alone.ids)) + (spare.cumsum() - spare).repeat(alone.lengths)
    return spare.min() >= 0 and np.array_equal(whole.ids[places], alone.ids)


class _EncodedTexts(dict[str, Encoded]):
    """Texts that were tokenized in one call, each only once."""

    def __init__(self, tokenizer: Tokenizer, texts: Iterable[str]) -> None:
        self.pieces, distinct = tokenizer.pieces, list(dict.fromkeys(texts))
        ids, word_starts, lengths = tokenizer.encode_lines(distinct)
        for index, stop in enumerate(lengths.cumsum().tolist()):
            own = slice(stop - lengths.item(index), stop)
            self[distinct[index]] = Encoded(ids[own], word_starts[own], lengths[index : index + 1])

    def sides(self, seam: Seam) -> tuple[int, int]:
        """How many of a seam's tokens belong before it, and how many after."""
        if not seam:
            return 0, 0
        ids = self["".join(seam)].ids
        before = self.first_tokens(list(seam), ids).item(1)
        return before, len(ids) - before

    def first_tokens(self, lines: list[str], ids: np.ndarray) -> np.ndarray:
        """Which of the `ids` of these lines together holds each one's first visible character.

        Not every tokenizer gives offsets, so a line's pieces are sought among the whole's.
        """
        pieces = self._spelled(ids)
        whole, places, at, gap = "".join(pieces), [], 0, 0
        for line in lines:
            text = line.strip()
            # Alone, a line may be given a space that it does not have in its document.
            wanted = "".join(self._spelled(self[text].ids)).lstrip(
                SPACE_MARKERS.replace(text[:1], "")
            )
            gap += len(line) - len(line.lstrip())
            reach = at + LONGEST_SPELLING * (gap + 1) + len(wanted)
            places.append(max(whole.find(wanted, at, reach), at))
            at, gap = places[-1] + len(wanted), len(line) - len(line.rstrip())
        ends = np.fromiter(map(len, pieces), np.int64, len(pieces)).cumsum()
        return np.append(0, ends.searchsorted(places[1:], "right"))

    def _spelled(self, ids: np.ndarray) -> list[str]:
        return [*map(self.pieces.__getitem__, ids.tolist())]
