"""CoNLL: a word on each line, and a blank line between sentences."""

import itertools
import re
from collections.abc import Iterator

from uer.corpus import tables
from uer.corpus.opened import OpenFile
from uer.corpus.tables import Fields


def is_conll(head: list[str]) -> bool:
    """Whether tagged text has blank lines, and no row of several words with as many tags."""
    has_break = re.search(r"\S\s*\n[ \t]*\n\s*\S", "\n".join(line.strip() for line in head))
    is_sentence = (sum(" " in cell.strip() for cell in line.split("\t")) > 1 for line in head)
    return bool(has_break) and not any(is_sentence)


def conll_records(file: OpenFile, fields: Fields) -> Iterator[dict[str, str | list[str]]]:
    columns: dict[str, int] = {}
    for rows in _sentences(file):
        if not columns:
            width, columns = len(rows[0][1]), _columns(file, rows, fields)
            rows = rows[1:] if file.has_header else rows
        if width == 10:  # CoNLL-U lists contractions and implied words beside the words.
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
    for line in itertools.chain(file.lines(), [""]):
        line = line.rstrip(" \t\n")
        if not line or line.startswith("-DOCSTART-"):
            if rows:
                yield rows
            rows = []
        # "# O" is a word and its tag.
        elif rows or not re.match(r"# .*=|# (?!(\S+ +){0,2}(O|\w-\S+|#)$)", line):
            cells = line.split("\t") if "\t" in line else [*filter(None, line.split(" "))]
            rows.append((file.line, [cell.strip(" ") for cell in cells]))


def _columns(file: OpenFile, rows: list[tuple[int, list[str]]], fields: Fields) -> dict[str, int]:
    """Those of a header, or else the first for the words and the last for the tags."""
    file.line, first = rows[0]
    columns = tables.named_columns(first, fields)
    numbered = tables.numbered_columns(fields, len(first), file)
    file.has_header = len(first) > 1 and not numbered and not tables.missing(columns, fields)
    if not file.has_header:
        places = [row[0] for _, row in rows[:2]]
        is_numbered = len(first) > 2 and places in (["0", "1"], ["1", "2"], ["1"], ["1-2", "1"])
        usual = {"text": 0} | ({"label": len(first) - 1} if len(first) > 1 else {})
        usual = {n: at for n, at in usual.items() if n in fields and not fields[n].typed}
        columns = ({} if is_numbered else usual) | numbered
    for field in tables.missing(columns, fields):
        raise file.error(
            f"which of the CoNLL columns {[cell[:30] for cell in first[:10]]} is the "
            f"{field.names[0]}? Give its number with --{field.flag or 'text_field'}"
        )
    names = first if file.has_header else tables.numbered_names(len(first))
    tables.note_columns(file, names, columns)
    return columns
