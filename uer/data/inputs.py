"""Reads the unlabelled rows that a trained model is applied to."""

from collections.abc import Iterator

from uer.data.readers import TEXT_NAMES, LabelledOptions, LabelledReader
from uer.data.sources import Corpus, Source
from uer.errors import UerError

INPUT_NAMES = (*TEXT_NAMES, "source", "src", "tokens", "words")


def read_inputs(corpus: Corpus, options: LabelledOptions) -> Iterator[str | tuple[str, str]]:
    """A text or a pair for each row of a table that has a header, or else for each line."""
    reader = LabelledReader(options)
    text, text_b = reader.field("text_field", INPUT_NAMES), reader.text_b_field()
    for source in corpus:
        if source.format in ("text", "tsv"):
            cells = [cell.strip().strip('"').lower() for cell in source.first_line().split("\t")]
            if not options.text_field and set(cells).isdisjoint(text.names):
                yield from _lines(source)
                continue
        for row in source.rows(needs_header=True, text=text, text_b=text_b):
            yield (row["text"], row["text_b"]) if "text_b" in row else row["text"]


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
