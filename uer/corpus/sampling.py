"""A bounded sample of a corpus, for learning a vocabulary."""

from collections.abc import Iterator

import numpy as np

from uer.corpus.documents import DocumentsReader, SpacedReader
from uer.corpus.files import Corpus
from uer.corpus.reader import CorpusReader
from uer.corpus.tokenizing import CHARACTERS_PER_LINE, chunks_of
from uer.errors import UerError

MOST_CHARACTERS = 20_000_000
LONGEST_LINE = 100_000
LEARN_WHITESPACE = ("bpe", "char")


def reader_for_learning(reader: CorpusReader, tokenizer_name: str) -> CorpusReader:
    """A tokenizer that will encode the whitespace between lines must see it while it learns."""
    spaced = type(reader) is DocumentsReader and tokenizer_name in LEARN_WHITESPACE
    return SpacedReader(reader.options) if spaced else reader


class CorpusSample:
    """Lines drawn evenly from the whole corpus, the same each time. Nothing is read until asked."""

    def __init__(self, corpus: Corpus, reader: CorpusReader, is_target: bool | None = None) -> None:
        self.corpus, self.reader, self.is_target = corpus, reader, is_target

    def __iter__(self) -> Iterator[str]:
        if pipes := [file for file in self.corpus.files if not file.is_file()]:
            raise UerError(
                f"Learning a vocabulary reads the corpus twice, but {pipes[0]} can be read only "
                "once. Give a file, or a vocabulary."
            )
        lines = (line for source in self.corpus for line in self.reader.read(source))
        wanted = (line for line in lines if self.is_target in (None, line.is_target))
        rng, share, size = np.random.default_rng(0), 1.0, 0
        kept: list[tuple[float, str]] = []
        for chunk in chunks_of(wanted):
            draws = zip(rng.random(len(chunk)).tolist(), chunk, strict=True)
            new = [(draw, line.text[:LONGEST_LINE]) for draw, line in draws if draw < share]
            kept += new
            size += _size(new)
            while size > MOST_CHARACTERS:
                share *= 0.8
                kept = [entry for entry in kept if entry[0] < share]
                size = _size(kept)
        if not kept:
            raise self.corpus.emptiness()
        return (text for _, text in kept)


def _size(entries: list[tuple[float, str]]) -> int:
    return sum(len(text) + CHARACTERS_PER_LINE for _, text in entries)
