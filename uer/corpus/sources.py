"""Reads one corpus file as lines or as rows, whatever its format."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, Literal

from uer.corpus.archives import form_of
from uer.corpus.conll import conll_records
from uer.corpus.delimited import table_records
from uer.corpus.opened import OpenFile
from uer.corpus.structured import json_records, parquet_records, wiki_records
from uer.corpus.tables import Field, Fields
from uer.errors import UerError
from uer.settings import option

Format = Literal["auto", "text", "tsv", "csv", "jsonl", "parquet", "conll", "wiki"]
FORMATS = {
    ".tsv": "tsv", ".csv": "csv", ".parquet": "parquet",
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl",
    ".conll": "conll", ".conllu": "conll", ".iob": "conll", ".iob2": "conll", ".bio": "conll",
}  # fmt: skip
RECORDS = {
    "jsonl": json_records, "parquet": parquet_records, "conll": conll_records, "wiki": wiki_records,
}  # fmt: skip
# How a file starts whose name does not tell its format: what it then is, and the way to read it.
DISGUISES = {
    r'(\[\s*)?\{\s*"[^"\n]*"\s*:': ("JSON", "set --corpus_format jsonl"),
    r"<doc[ >]": ("WikiExtractor's output", "set --corpus_format wiki"),
    r"-DOCSTART-|# (sent_id|newdoc)\b": ("CoNLL", "set --corpus_format conll"),
    r"(?i)<\?xml|<!doctype|<html|<mediawiki": ("XML or HTML", "extract its text first"),
}
TABLE_HEADERS = {
    rf"(?i)(?=\w*{mark})(\w*{mark})*(text|text_a|sentence|label)({mark}\w+)*(\n|$)": (
        "a table",
        f"set --corpus_format {name}",
    )
    for name, mark in (("tsv", "\t"), ("csv", "[,;]"))
}


@dataclass
class SourceOptions:
    """Corpus files"""

    corpus_path: list[str] = option(
        [], "files, folders or globs; may be gzip, bzip2, xz, zstd, zip or tar", names="file"
    )
    corpus_format: Format = option(
        "auto", "auto goes by each file's extension, and takes any other file as text"
    )
    encoding: str = option("utf-8", "the encoding of the corpus")
    skip_bad_records: bool = option(False, "count and skip malformed records instead of stopping")


class Source(OpenFile):
    """One corpus file, being read. Errors name the file and the current line."""

    def __init__(
        self,
        name: str,
        binary: IO[bytes],
        options: SourceOptions,
        left_out: dict[str, int],
        keeps_every_row: bool,
    ) -> None:
        super().__init__(
            name, binary, options.encoding, left_out, options.skip_bad_records, keeps_every_row
        )
        self.options, self.is_guessed = options, options.corpus_format == "auto"
        self.suffix = form_of(name)[0]
        self.format = FORMATS.get(self.suffix, "text") if self.is_guessed else options.corpus_format

    def require_prose(self) -> None:
        """For a reader that takes each line as text."""
        self.refuse_disguise(DISGUISES | TABLE_HEADERS)

    def refuse_disguise(self, disguises: Mapping[str, tuple[str, str]] = DISGUISES) -> None:
        """Stops if the file starts as another format does, unless its format was given."""
        start = "\n".join(self.head[:10]).lstrip() if self.is_guessed else ""
        for sign, (what, fix) in disguises.items():
            if re.match(sign, start):
                raise UerError(
                    f"{self.name} looks like {what}, but its name does not say so. If it is, "
                    f"{fix}; if not, set --corpus_format {self.format}."
                )

    def rows(self, needs_header: bool = False, **fields: Field) -> Iterator[dict[str, Any]]:
        """Each record's stripped cells. A table without a header has them in this order."""
        self._good_rows = 0
        with self.readable():
            for record in self._records(fields, needs_header):
                row = {name: _cleaned(cell, fields[name]) for name, cell in record.items()}
                empty = [name for name, cell in row.items() if not cell]
                if self.keeps_every_row:
                    yield row
                elif len(empty) == len(row):
                    self.leave_out("records without text")
                elif empty and (required := [name for name in empty if not fields[name].optional]):
                    self.reject(f"the {required[0]} is empty")
                else:
                    bad = self._bad
                    yield {name: cell for name, cell in row.items() if cell} if empty else row
                    self._good_rows += bad == self._bad  # The reader may have rejected it.

    def _records(self, fields: Fields, needs_header: bool) -> Iterator[Mapping[str, Any]]:
        if self.format in RECORDS:
            return RECORDS[self.format](self, fields)
        self.format = "tsv" if self.format == "text" else self.format
        self.refuse_disguise()
        return table_records(self, fields, self.format == "csv", needs_header)


def _cleaned(cell: str | list[str], field: Field) -> str | list[str]:
    if isinstance(cell, list):
        if field.listed:
            return cell
        cell = "\n".join(cell)
    stripped = cell.strip()
    return cell if field.verbatim and stripped else stripped
