"""Reads one corpus file as lines or as rows, whatever its format."""

import bz2
import contextlib
import csv
import functools
import gzip
import itertools
import json
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any, Literal

from uer.corpus.tables import Field, match_header
from uer.errors import UerError
from uer.settings import option
from uer.text.files import MAX_LINE_CHARACTERS, decode_lines, is_undecodable

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
FORMATS = {
    ".tsv": "tsv", ".csv": "csv", ".parquet": "parquet",
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl",
}  # fmt: skip
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error)
# How a spreadsheet saves a tab-separated cell that holds a quotation mark.
SPREADSHEET_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)+)"')


@dataclass
class SourceOptions:
    """Corpus files"""

    corpus_path: list[str] = option(
        [], "files, folders or globs; may be gzip, bzip2, xz or zip", names="file"
    )
    corpus_format: Literal["auto", "text", "tsv", "csv", "jsonl", "parquet"] = option(
        "auto", "auto goes by each file's extension, and takes any other file as text"
    )
    encoding: str = option("utf-8", "the encoding of the corpus")
    skip_bad_records: bool = option(False, "count and skip malformed records instead of stopping")


class Source:
    """One corpus file, being read. Errors name the file and the current line."""

    def __init__(
        self, name: str, binary: IO[bytes], options: SourceOptions, left_out: dict[str, int] | None
    ) -> None:
        self.name, self.options, self.left_out = name, options, left_out
        self.line, self.has_header = 0, True
        path = PurePath(name.lower())
        if path.suffix in DECOMPRESSORS:
            binary, path = DECOMPRESSORS[path.suffix](binary), path.with_suffix("")
        self.binary = binary
        self._lines = self._decoded()
        by_extension = FORMATS.get(path.suffix, "text")
        self.format = by_extension if options.corpus_format == "auto" else options.corpus_format

    def reject(self, problem: str) -> None:
        """Stop at the current record or, under --skip_bad_records, count it."""
        if self.left_out is None or not self.options.skip_bad_records:
            way_out = (
                "" if self.left_out is None else " --skip_bad_records leaves such records out."
            )
            raise UerError(f"{self.name}, line {self.line}: {problem}.{way_out}")
        self.left_out["bad records"] = self.left_out.get("bad records", 0) + 1

    def lines(self) -> Iterator[str]:
        """The lines, each with its end."""
        return self._lines

    def first_line(self) -> str:
        """The first line that is not blank. `lines` will still give it."""
        first = next(itertools.filterfalse(str.isspace, self._lines), "")
        self._lines = itertools.chain([first], self._lines)
        return first

    def _decoded(self) -> Iterator[str]:
        with self._readable():
            decoded = decode_lines(self.binary, self.name, self.options.encoding)
            for self.line, line in enumerate(decoded, 1):
                if is_undecodable(line, self.line):
                    self.reject(f"not {self.options.encoding} text; set --encoding to the file's")
                else:
                    yield line

    def rows(self, needs_header: bool = False, **fields: Field) -> Iterator[dict[str, str]]:
        """Each record's stripped cells. A table without a header has them in this order."""
        records = {"jsonl": self._json_records, "parquet": self._parquet_records}
        table_records = functools.partial(self._table_records, needs_header=needs_header)
        with self._readable():
            for row in records.get(self.format, table_records)(fields):
                row = {
                    n: c if fields[n].verbatim and c.strip() else c.strip() for n, c in row.items()
                }
                empty = [name for name, cell in row.items() if not cell]
                if len(empty) == len(row) and self.left_out is not None:
                    self.left_out["records without text"] += 1
                elif required := [name for name in empty if not fields[name].optional]:
                    self.reject(f"the {required[0]} is empty")
                else:
                    yield {name: cell for name, cell in row.items() if cell}

    @contextlib.contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (*DAMAGE, UnicodeError) as error:
            raise UerError(f"{self.name}, line {self.line + 1}: cannot be read: {error}.") from None

    def _table_records(
        self, fields: Mapping[str, Field], needs_header: bool
    ) -> Iterator[dict[str, str]]:
        rows: Iterator[list[str]] = (
            cells for cells in self._cells() if any(cell.strip() for cell in cells)
        )
        first = next(rows, None)
        if first is None:
            return
        columns = match_header(
            _trimmed(first), fields, f"{self.name}, line {self.line}", needs_header
        )
        width = len(first)
        if columns is None:
            self.has_header, columns = False, {name: index for index, name in enumerate(fields)}
            # In a CSV, a further cell is more likely a stray comma than an optional column.
            width = len(_trimmed(first)) if self.format == "csv" else len(fields)
            rows = itertools.chain([first], rows)
        needed = 1 + max(index for name, index in columns.items() if not fields[name].optional)
        needed = len(_trimmed(first)) if self.has_header else needed
        width, first_line = max(width, needed), self.line
        for cells in rows:
            if len(cells) < needed or (len(cells) > width and len(_trimmed(cells)) > width):
                expected = f"tab-separated columns for {', '.join(columns)}"
                if self.format == "csv":
                    expected = f"{width} columns, with quotes around any that holds a separator"
                hint = " (nothing may stand above the header)" * (self.line == first_line)
                self.reject(f"expected {expected}, but found {len(cells)}{hint}")
                continue
            yield {name: cells[at] for name, at in columns.items() if at < len(cells)}

    def _cells(self) -> Iterator[list[str]]:
        first, lines = self.first_line(), self.lines()
        # Quotes around every cell of the first row are a program's, not the text's.
        if self.format != "csv" and not re.fullmatch(r'"[^"\t]*"(\t"[^"\t]*")+\s*', first):
            return ([_unquoted(cell) for cell in line.rstrip("\n").split("\t")] for line in lines)
        if re.fullmatch("sep=.\n", first):  # Excel's way to name the delimiter.
            next(lines)
        unquoted = re.sub('"[^"]*("|$)', "", first)
        # A label or a column's name holds no delimiter, so the first one found is the file's.
        delimiter = next(iter(re.findall("[,;\t]", unquoted)), ",")
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)

    def _json_records(self, fields: Mapping[str, Field]) -> Iterator[dict[str, str]]:
        for line in itertools.filterfalse(str.isspace, self.lines()):
            try:
                record = json.loads(line)
                if not isinstance(record, dict):
                    raise ValueError("each line must be one JSON object")
                yield _named_cells(record, fields)
            except ValueError as error:
                self.reject(f"not a usable JSON Lines record ({error})")

    def _parquet_records(self, fields: Mapping[str, Field]) -> Iterator[dict[str, str]]:
        try:
            import pyarrow.parquet
        except ImportError:
            raise UerError(f"Reading {self.name} needs pyarrow: pip install pyarrow.") from None
        wanted = {name.lower() for field in fields.values() for name in field.names}
        try:
            file = pyarrow.parquet.ParquetFile(self.binary, buffer_size=2**20)
            names = file.schema_arrow.names
            batches = file.iter_batches(
                256, columns=[n for n in names if n.lower() in wanted] or None
            )
            records = (record for batch in batches for record in batch.to_pylist())
            for self.line, record in enumerate(records, 1):
                try:
                    yield _named_cells(record, fields)
                except ValueError as error:
                    self.reject(str(error))
        except pyarrow.ArrowException as error:
            raise OSError(error) from None


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(at + 1 for at, cell in enumerate(cells) if cell.strip())]


def _unquoted(cell: str) -> str:
    quoted = SPREADSHEET_QUOTED.fullmatch(cell) if cell[:1] == '"' else None
    return quoted[1].replace('""', '"') if quoted else cell


def _named_cells(record: dict[str, Any], fields: Mapping[str, Field]) -> dict[str, str]:
    lowered = {key.strip().lower(): value for key, value in record.items()}
    cells = {}
    for name, field in fields.items():
        key = next((key for key in map(str.lower, field.names) if key in lowered), None)
        if key is None and not field.optional:
            raise ValueError(f"no field {field.names[0]!r} among {list(record)}{field.hint}")
        value = lowered.get(key or "")
        # A table library writes a missing value as NaN, and whole labels beside one as floats.
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        is_missing = value is None or (isinstance(value, float) and math.isnan(value))
        items = value if isinstance(value, list) else [] if is_missing else [value]
        if any(isinstance(item, dict | list | bytes) for item in items):
            raise ValueError(f"the field {key!r} is not text")
        cells[name] = "\n".join(map(str, items))
        cells[name].encode()  # JSON can spell half a surrogate pair, which is not text.
    return cells
