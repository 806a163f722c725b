"""Finds a corpus's files, in folders, globs and archives, and opens each in turn."""

import collections
import functools
import glob
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import IO

from uer.corpus.sources import DAMAGE, Source, SourceOptions
from uer.errors import UerError


def find_files(paths: Sequence[str]) -> list[Path]:
    """Paths in the order given; each folder or glob in sorted order, without hidden files."""
    files: list[Path] = []
    for given in paths:
        path = Path(given).expanduser()
        matches = (
            [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))
        )
        found = [file for match in matches for file in _files_under(match)]
        if not found:
            raise UerError(f"--corpus_path {given}: no such file. Check the path.")
        files += found
    return list({file.resolve(): file for file in files}.values())


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    children = (child for child in sorted(path.iterdir()) if not _is_hidden(PurePath(child.name)))
    return [file for child in children for file in _files_under(child)]


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


class Corpus:
    """All the files of a corpus. It can be read more than once."""

    def __init__(self, options: SourceOptions, can_skip: bool = True) -> None:
        self.options, self.can_skip = options, can_skip
        self.files = find_files(options.corpus_path)
        self.left_out: dict[str, int] = collections.Counter()
        self.findings: dict[str, str] = {}
        """What reading it showed, such as its format, by a label for the summary and the plan."""
        self._finished_bytes = 0
        self._open: IO[bytes] | None = None

    @functools.cached_property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @property
    def bytes_read(self) -> int:
        reading = self._open and not self._open.closed and self._open.seekable()
        return self._finished_bytes + (self._open.tell() if reading and self._open else 0)

    def emptiness(self) -> UerError:
        skipped = sum(self.left_out.values())
        detail = f" apart from {skipped:,} bad records" if skipped else ""
        return UerError(
            f"The corpus {', '.join(self.options.corpus_path)} is empty{detail}. "
            "Give a --corpus_path that holds text."
        )

    def __iter__(self) -> Iterator[Source]:
        self.left_out.clear()
        self._finished_bytes = 0
        for file in self.files:
            try:
                with open(file, "rb") as self._open:
                    for name, binary in _members(file, self._open):
                        yield Source(
                            name, binary, self.options, self.left_out if self.can_skip else None
                        )
            except (*DAMAGE, NotImplementedError, RuntimeError) as error:
                raise UerError(f"{file}: cannot be read: {error}.") from None
            self._finished_bytes += file.stat().st_size


def _members(file: Path, binary: IO[bytes]) -> Iterable[tuple[str, IO[bytes]]]:
    if file.suffix.lower() != ".zip":
        return [(str(file), binary)]
    archive = zipfile.ZipFile(binary)
    names = (n for n in sorted(archive.namelist()) if n[-1] != "/" and not _is_hidden(PurePath(n)))
    return ((f"{file}/{name}", archive.open(name)) for name in names)
