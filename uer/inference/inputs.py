"""Reads the unlabelled rows that a trained model is applied to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from uer.corpus.files import Corpus
from uer.corpus.reader import TEXT_NAMES
from uer.corpus.rows import TEXT_B_NAMES, WORDS_NAMES
from uer.corpus.sources import Source
from uer.corpus.tables import Field, column_name
from uer.errors import UerError

INPUT_NAMES = (*TEXT_NAMES, "source", "src", *WORDS_NAMES)
AS_TEXTS = "If each line is a text, set --corpus_format text"
CSV_HEADER = re.compile(r'("?[A-Za-z_][\w.]*"?)?([,;]"?[A-Za-z_][\w.]*"?)+', re.ASCII)


def input_fields(
    columns: Sequence[str], typed: Mapping[str, str | None], model: Mapping[str, Any], words: bool
) -> dict[str, Field]:
    """The `model`'s settings have the columns that training was given by flags, or found."""

    def trained_on(*fields: str) -> list[str]:
        named, found = model.get("columns", {}), model.get("found_columns", {})
        names = (named.get(f"{field}_field") or found.get(field) for field in fields)
        return [column_name(name) for name in names if name and not name.isdecimal()]

    text = (*trained_on("text", "source"), *WORDS_NAMES * words, *INPUT_NAMES)
    text_b = (*trained_on("text_b"), *TEXT_B_NAMES)
    known = {
        "text": Field(text, False, "text_field", typed["text_field"], listed=words),
        "text_b": Field(text_b, True, "text_b_field", typed["text_b_field"]),
    }
    return {name: known.get(name, Field((name,))) for name in columns}


def read_inputs(corpus: Corpus, fields: Mapping[str, Field], pairs: bool) -> Iterator[Any]:
    """For each row of a table, its cells in these fields. Or else each line."""
    for source in corpus:
        if "text" in fields and source.format == "text":
            source.format = _format_of_lines(source, fields["text"])
            if source.format == "text":
                yield from _lines(source)
                continue
        is_first = True
        try:
            for row in source.rows(needs_header=True, **fields):
                if "text_b" in fields and not row.get("text_b"):
                    # A row that lacks half of its pair is empty. A file that does is a mistake.
                    if pairs and ("text_b" in row or not is_first):
                        row["text_b"] = ""
                    else:
                        row.pop("text_b", None)
                values, is_first = tuple(row[name] for name in fields if name in row), False
                yield values if len(values) > 1 else values[0]
        except UerError as error:
            raise error if source.has_header else UerError(f"{error} {AS_TEXTS}.") from None


def _format_of_lines(source: Source, text: Field) -> str:
    """For a file whose name tells no format: "text" if each line is one, or else a table's."""
    if not (source.is_guessed or text.typed):
        return "text"
    source.refuse_disguise()
    first = source.first_line().strip(" ")
    is_named = [column_name(cell) in text.names for cell in re.split("[,;\t]", first)]
    if "\t" in first:
        return "tsv" if text.typed or any(is_named) else "text"
    is_txt = source.suffix == ".txt" and not text.typed
    has_commas = CSV_HEADER.fullmatch(first) or (
        any(is_named[1:]) and not re.search("[,;] ", first)
    )
    if has_commas and not is_txt:
        return "csv"
    if text.typed:
        return "tsv"
    if (has_commas and any(is_named)) or (is_named == [True] and (first.islower() or not is_txt)):
        fix = "--corpus_format csv" if has_commas else f"--text_field {first}"
        raise UerError(
            f"{source.name}, line 1: {first!r} could be a header or a text. If it is a header, "
            f"pass {fix}. {AS_TEXTS}."
        )
    return "text"


def _lines(source: Source) -> Iterator[str]:
    """Blank lines count too, except at the end, so that results line up with the file."""
    given = 0
    for line in source.lines():
        if text := line.strip():
            if "\t" in text and source.is_guessed:
                raise source.error(
                    "a tab, but no header that says which column is the text. Give its name or "
                    f"number with --text_field. {AS_TEXTS}"
                )
            yield from ("" for _ in range(source.line - given - 1))
            yield text
            given = source.line
