"""CoNLL: a word on each line, and a blank line between sentences."""

import itertools
import re
from collections.abc import Iterator

from uer.corpus import tables
from uer.corpus.opened import OpenFile
from uer.corpus.tables import Fields

CONLL_U_COLUMNS = 10


def is_conll(head: list[str]) -> bool:
    """Whether tagged text has blank lines, and no line that holds a sentence."""
    has_break = re.search(r"\S\s*\n[ \t]*\n\s*\S", "\n".join(line.strip() for line in head))
    lines = (line for line in head if not line.startswith("# "))
    return bool(has_break) and not any(map(_is_sentence, lines))


def _is_sentence(line: str) -> bool:
    if "\t" not in line:
        return len(line.split()) > CONLL_U_COLUMNS
    return sum(" " in cell.strip() for cell in line.split("\t")) > 1


def conll_records(file: OpenFile, fields: Fields) -> Iterator[dict[str, str | list[str]]]:
    columns: dict[str, int] = {}
    for rows in _sentences(file):
        if not columns:
            width, columns = len(rows[0][1]), _columns(file, rows, fields)
            rows = rows[1:] if file.has_header else rows
        if width == CONLL_U_COLUMNS:  # It lists contractions and implied words beside the words.
            rows = [row for row in rows if not re.fullmatch(r"\d+[-.]\d+", row[1][0])]
        odd = next((row for row in rows if len(row[1]) != width), None)
        if odd:
            file.line = odd[0]
            file.reject(f"expected CoNLL's {width} columns, as at first, but found {len(odd[1])}")
        elif rows:
            file.line = rows[0][0]
            cells = {name: [row[at] for _, row in rows] for name, at in columns.items()}
            yield {name: c if fields[name].listed else " ".join(c) for name, c in cells.items()}


def _sentences(file: OpenFile) -> Iterator[list[tuple[int, list[str]]]]:
    """The number and the cells of each word's line."""
    rows: list[tuple[int, list[str]]] = []
    width = 0
    for line in itertools.chain(file.lines(), [""]):
        line = line.rstrip(" \t\n")
        if line and not line.startswith("-DOCSTART-"):
            cells = line.split("\t") if "\t" in line else [*filter(None, line.split(" "))]
            rows.append((file.line, [cell.strip(" ") for cell in cells]))
            continue
        width = next((len(cells) for _, cells in rows if not _may_be_comment(cells)), width)
        while rows and _may_be_comment(first := rows[0][1]) and not _is_word(first, width):
            del rows[0]
        if rows:
            yield rows
        rows = []


def _may_be_comment(cells: list[str]) -> bool:
    return cells[0] == "#" or cells[0].startswith("# ")


def _is_word(cells: list[str], width: int) -> bool:
    """`# SYM` is the word `#` with its tag, if the other words have as many columns."""
    return cells[0] == "#" and len(cells) == width and "=" not in "".join(cells)


def _columns(file: OpenFile, rows: list[tuple[int, list[str]]], fields: Fields) -> dict[str, int]:
    """Those of a header, or else the first for the words and the last for the tags."""
    file.line, first = rows[0]
    columns = tables.named_columns(first, fields)
    numbered = tables.numbered_columns(fields, len(first), file)
    file.has_header = len(first) > 1 and not numbered and not tables.missing(columns, fields)
    if not file.has_header:
        # A first column of numbers, or of one value, tells the place or the document.
        starts = {re.sub(r"\d+([-.]\d+)?", "0", row[0]) for _, row in rows}
        has_ids = len(first) > 2 and len(starts) == 1 and (len(rows) > 1 or starts == {"0"})
        has_tags = len(first) > 1 and "label" in fields and fields["label"].listed
        usual = {"text": 0} | ({"label": len(first) - 1} if has_tags else {})
        usual = {n: at for n, at in usual.items() if n in fields and not fields[n].typed}
        columns = ({} if has_ids else usual) | numbered
    for field in tables.missing(columns, fields):
        raise file.error(
            f"which of the CoNLL columns {[cell[:30] for cell in first[:10]]} is the "
            f"{field.names[0]}? Give its number with --{field.flag or 'text_field'}"
        )
    names = first if file.has_header else tables.numbered_names(len(first))
    tables.note_columns(file, names, columns)
    return columns
