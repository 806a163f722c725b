"""One open corpus file: its lines, the place in them, and its bad records."""

import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Iterator
from typing import IO

from uer.corpus.archives import DAMAGE, through_compression
from uer.errors import UerError
from uer.text.files import UNDECODABLE, decode_blocks, split_lines

HEAD_LINES = 500
# How files start that no encoding turns into a corpus.
NOT_TEXT = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"\x1f\x8b": "is compressed with gzip. End its name in .gz",
    rb"BZh\d1AY&SY": "is compressed with bzip2. End its name in .bz2",
    rb"\xfd7zXZ": "is compressed with xz. End its name in .xz",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd. End its name in .zst",
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "is a tar archive. Unpack it, or have .tar in its name",
    rb"PK\x03\x04": "is a zip archive or an Office file. Unpack it, or save it as CSV or text",
    rb"PAR1\x15": "is Parquet. Set --corpus_format parquet",
    rb"%PDF-\d|\xd0\xcf\x11\xe0|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|ARROW1\0|\xff\xff\xff\xff": (
        "is in a binary format that UER does not read. Save it as text, CSV or JSON Lines"
    ),
}


class OpenFile:
    """Errors name the file and the current line."""

    def __init__(
        self,
        name: str,
        binary: IO[bytes],
        encoding: str,
        left_out: dict[str, int],
        skip_bad_records: bool,
        keeps_every_row: bool,
    ) -> None:
        """Prediction `keeps_every_row`, empty ones too, so that results line up with the file."""
        self.name, self.binary = name, through_compression(name, binary)
        self.encoding, self.left_out = encoding, left_out
        self.skip_bad_records, self.keeps_every_row = skip_bad_records, keeps_every_row
        self.line, self.has_header = 0, True
        self.columns: dict[str, str] = {}
        """For each field that was found, the name of its column."""
        self.columns_left: list[str] = []
        self.class_names: dict[str, list[str]] = {}
        """For each field of numbered classes, their names, if the file has them."""
        self._bad = self._undecodable = self._filled_lines = 0
        self._good_rows: int | None = None
        self._first_problem = ""
        self._lines = self._decoded()

    def error(self, problem: str) -> UerError:
        return UerError(f"{self.name}, line {max(self.line, 1)}: {problem}.")

    def reject(self, problem: str) -> None:
        """Stop at the current record or, under --skip_bad_records, count it."""
        if self.keeps_every_row:
            raise self.error(problem)
        if not self.skip_bad_records:
            raise self.error(f"{problem}. --skip_bad_records leaves such records out")
        self._bad += 1
        self._first_problem = self._first_problem or str(self.error(problem))
        self.leave_out("bad records")

    def leave_out(self, what: str) -> None:
        self.left_out[what] = self.left_out.get(what, 0) + 1

    def require_readable(self) -> None:
        """Once it is read. A few lines of any bytes decode by chance, so those do not count."""
        good = self._filled_lines - self._bad if self._good_rows is None else self._good_rows
        if self._bad and (good <= 0 or 2 * self._undecodable > self._filled_lines):
            raise UerError(
                f"{self._first_problem} That goes for {'most' if good > 0 else 'all'} of the "
                "file, and --skip_bad_records does not skip a whole file."
            )

    def lines(self) -> Iterator[str]:
        """The lines, each with its end."""
        return self._lines

    @functools.cached_property
    def head(self) -> list[str]:
        """The first lines, without their ends. `lines` will still give them."""
        lines = itertools.islice(split_lines([self._start[0]], self.name), HEAD_LINES)
        return [line.removesuffix("\n") for line in lines]

    def first_line(self) -> str:
        return next(filter(str.strip, self.head), "")

    def blocks(self) -> Iterator[str]:
        """The text in pieces of bounded size, in place of `lines`."""
        return itertools.chain(self._start[:1], self._start[1])

    def refuse_other_formats(self) -> None:
        start = self.binary.peek(512)
        for sign, cause in NOT_TEXT.items():
            if re.match(sign, start):
                raise UerError(f"{self.name} {cause}.")

    @functools.cached_property
    def _start(self) -> tuple[str, Iterator[str]]:
        with self.readable():
            self.refuse_other_formats()
            blocks = decode_blocks(self.binary, self.encoding)
            first = next(blocks, "")
        # UTF-16 that is read as UTF-8 can decode without error, but is full of NULs.
        if "\0" in first.partition("\n")[0] or first[:1000].count("\0") > 20:
            raise self.error(self.wrong_encoding)
        return first, blocks

    @property
    def wrong_encoding(self) -> str:
        return f"not {self.encoding} text; set --encoding to the file's, such as cp1252 or utf-16"

    def _decoded(self) -> Iterator[str]:
        lines = split_lines(self.blocks(), self.name)
        with self.readable():
            for self.line, line in enumerate(lines, 1):
                self._filled_lines += line != "\n"
                if UNDECODABLE in line:
                    self._undecodable += 1
                    self.reject(self.wrong_encoding)
                else:
                    yield line

    @contextlib.contextmanager
    def readable(self) -> Iterator[None]:
        try:
            yield
        except (*DAMAGE, UnicodeError, csv.Error) as error:
            raise self.error(f"cannot be read: {error}") from None
