"""Reads the unlabelled rows that a trained model is applied to."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from uer.corpus.files import Corpus
from uer.corpus.reader import TEXT_NAMES
from uer.corpus.rows import LabelledOptions, LabelledReader
from uer.corpus.sources import Source
from uer.corpus.tables import Field, column_name
from uer.errors import UerError

INPUT_NAMES = (*TEXT_NAMES, "source", "src", "tokens", "words")


def read_inputs(
    corpus: Corpus, columns: Sequence[str], options: LabelledOptions, trained_on: Mapping[str, str]
) -> Iterator[str | tuple[str, ...]]:
    """For each row of a table that has a header, its cells in these columns. Or else each line.

    `trained_on` has the flags, such as `text_field`, that named the training set's columns.
    """
    reader = LabelledReader(options)
    own = [
        trained_on[flag].lower() for flag in ("text_field", "source_field") if flag in trained_on
    ]
    text, text_b = reader.field("text_field", (*own, *INPUT_NAMES)), reader.text_b_field()
    if "text_b_field" in trained_on:
        text_b = dataclasses.replace(text_b, usual=(trained_on["text_b_field"], *text_b.usual))
    fields = {name: {"text": text, "text_b": text_b}.get(name, Field((name,))) for name in columns}
    for source in corpus:
        if source.format in ("text", "tsv") and "text" in fields:
            cells = map(column_name, source.first_line().split("\t"))
            if not options.text_field and set(cells).isdisjoint(text.names):
                yield from _lines(source)
                continue
        for row in source.rows(needs_header=True, **fields):
            values = tuple(row[name] for name in columns if name in row)
            yield values if len(values) > 1 else values[0]


def _lines(source: Source) -> Iterator[str]:
    """Blank lines count too, except at the end, so that results line up with the file."""
    given = 0
    for line in source.lines():
        if text := line.strip():
            if "\t" in text:
                raise UerError(
                    f"{source.name}, line {source.line}: a tab, but no header that says which "
                    "column is the text. Add a first row that names it text_a (and text_b)."
                )
            yield from [""] * (source.line - given - 1)
            yield text
            given = source.line
