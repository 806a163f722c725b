"""Rows of tab-, comma- and semicolon-separated tables."""

import csv
import itertools
import re
from collections.abc import Iterator

from uer.corpus import tables
from uer.corpus.opened import OpenFile
from uer.corpus.tables import Fields, column_name
from uer.text.files import MAX_LINE_CHARACTERS

# How a spreadsheet saves a tab-separated cell that holds a quotation mark.
SPREADSHEET_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)+)"')
LINES_SEARCHED_FOR_HEADER = 10


def table_records(
    file: OpenFile, fields: Fields, is_csv: bool, needs_header: bool
) -> Iterator[dict[str, str]]:
    rows = _cells(file, is_csv)
    first = next(filter(_trimmed, rows), None)
    if first is None:
        return
    filled, width = len(_trimmed(first)), len(first)
    columns = _columns(file, _trimmed(first), fields, is_csv, needs_header)
    needed = 1 + max(at for name, at in columns.items() if fields[name].is_required)
    if file.has_header:
        needed = filled
    else:
        # In a CSV, a further cell is more likely a stray comma than an optional column.
        width = max(filled, needed) if is_csv else max(filled, len(fields))
        rows = itertools.chain([first], rows)
    names = first if file.has_header else tables.numbered_names(width)
    blank_lines, widest, keeps_all = 0, 0, file.keeps_every_row
    for cells in rows:
        if not any(map(str.strip, cells)):
            # Where every row gets a result, only blank lines of a wider table are no rows.
            if keeps_all and (len(cells) > 1 or (is_csv and cells == [""])):
                yield dict.fromkeys(columns, "")
            else:
                blank_lines += keeps_all and width == 1
        elif len(cells) < needed or (len(cells) > width and len(_trimmed(cells)) > width):
            file.reject(_wrong_width(cells, width, [*columns], is_csv))
        elif cells == first and file.has_header and not keeps_all and filled > 1:
            file.leave_out("repeated headers")
        else:
            if len(cells) > widest:
                widest = len(cells)
                found = {name: at for name, at in columns.items() if at < widest}
                tables.note_columns(file, names[:widest], found)
            while blank_lines:
                blank_lines -= 1
                yield dict.fromkeys(columns, "")
            yield {name: cells[at] for name, at in columns.items() if at < len(cells)}


def _wrong_width(cells: list[str], width: int, names: list[str], is_csv: bool) -> str:
    if is_csv:
        quotes = ", with quotes around any that holds a separator" * (len(cells) > width)
        return f"expected {width} columns{quotes}, but found {len(cells)}"
    has_commas = len(cells) == 1 and re.search("[,;]", cells[0])
    hint = " (for commas or semicolons, set --corpus_format csv)" if has_commas else ""
    return f"expected tab-separated columns for {', '.join(names)}, but found {len(cells)}{hint}"


def _columns(
    file: OpenFile, first: list[str], fields: Fields, is_csv: bool, needs_header: bool
) -> dict[str, int]:
    """Each field's column, by the first row. It is a header if it has a name that is looked for."""
    header = [*map(column_name, first)]
    columns = tables.named_columns(first, fields)
    has_usual_name = any(name in header for field in fields.values() for name in field.usual)
    # A typed number is a column's name only in a row of names, or where it cannot be a place.
    are_places = not (has_usual_name or "".join(header).isdecimal()) and any(
        1 <= (fields[name].number or 0) <= len(first) for name in columns
    )
    if are_places or tables.missing(columns, fields):
        _refuse_misplaced_header(file, fields, is_csv)
        columns = {name: at for name, at in columns.items() if fields[name].number is None}
        numbered = tables.numbered_columns(fields, len(first), file)
        file.has_header = bool(columns) or has_usual_name
        columns |= numbered
        is_named = needs_header or file.has_header or any(f.typed for f in fields.values())
        if not is_named and len(fields) >= max(len(first), 2):
            return {name: at for at, name in enumerate(fields)}
    for field in tables.missing(columns, fields):
        raise file.error(
            f"found {len(first)} columns, but no header named {field.names[0]!r} among "
            f"{[cell[:30] for cell in first[:10]]}{field.hint}"
            + ", or give its number if there is no header"
            * bool(field.flag and not file.has_header)
        )
    for at in columns.values() if file.has_header else ():
        if header.count(header[at]) > 1:
            raise file.error(f"two columns are named {header[at]!r}. Rename one")
    return columns


def _refuse_misplaced_header(file: OpenFile, fields: Fields, is_csv: bool) -> None:
    if any(field.number is not None for field in fields.values()):
        return
    for number, line in enumerate(file.head[:LINES_SEARCHED_FOR_HEADER], 1):
        cells = re.split("\t" if "\t" in line else "[,;|]| {2,}", line)
        if tables.missing(tables.named_columns(cells, fields), fields):
            continue
        if number > file.line:
            raise file.error(f"this stands above the header, which is line {number}. Delete it")
        if re.search("[,;]", line) and not is_csv:
            raise file.error("commas or semicolons separate the header. Set --corpus_format csv")
        raise file.error("columns must be separated by tabs, commas or semicolons")


def _cells(file: OpenFile, is_csv: bool) -> Iterator[list[str]]:
    first, lines = file.first_line(), file.lines()
    # Quotes around every cell of the first row are a program's, not the text's.
    if not is_csv and not re.fullmatch(r'"[^"\t]*"(\t"[^"\t]*")+\s*', first):
        return ([_unquoted(cell) for cell in line.rstrip("\n").split("\t")] for line in lines)
    if re.fullmatch("sep=.", first):  # Excel's way to name the delimiter.
        next(filter(str.strip, lines))
    # A label or a column's name holds no delimiter but a decimal comma, so the first is the file's.
    bare = re.sub(r'"[^"]*("|$)|^[+-]?[\d.]+,\d+(?=[;\t])', "", first)
    delimiter = next(iter(re.findall("[,;\t]", bare)), ",")
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)]


def _unquoted(cell: str) -> str:
    quoted = SPREADSHEET_QUOTED.fullmatch(cell) if cell[:1] == '"' else None
    return quoted[1].replace('""', '"') if quoted else cell
