"""Finds a corpus's files, in folders, globs and archives, and opens each in turn."""

import collections
import functools
import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import IO

from uer import storage
from uer.corpus.archives import DAMAGE, members
from uer.corpus.sources import Source, SourceOptions
from uer.corpus.tables import column_name
from uer.errors import UerError

# What is published beside data, and is none.
COMPANION = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation)(\.(md|txt|rst|cff))?"
    r"|dataset_(infos?|dict)\.json|_success|.*\.(md5|sha256)|(md5|sha256)sums(\.txt)?",
    re.IGNORECASE,
)


def find_files(paths: Sequence[str], passed_over: list[str] | None = None) -> list[Path]:
    """Paths in the order given; each folder or glob in sorted order, without hidden files.

    Companions and UER's own outputs are `passed_over`, unless the path names nothing else.
    """
    files: list[Path] = []
    for given in paths:
        path = Path(given).expanduser()
        matches = (
            [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))
        )
        found = dict.fromkeys(file for match in matches for file in _files_under(match))
        if not found:
            raise UerError(f"--corpus_path {given}: no such file. Check the path.")
        others = set(filter(_is_beside_the_data, found)) if len(found) > 1 else set()
        others = others if len(others) < len(found) else set()
        files += [file for file in found if file not in others]
        if passed_over is not None:
            passed_over += sorted(map(str, others))
    return list({file.resolve(): file for file in files}.values())


def _files_under(path: Path) -> list[Path]:
    if path.is_symlink() and not path.exists():
        raise UerError(
            f"{path} is a link to {path.readlink()}, which is missing. Mend or delete it."
        )
    if not path.is_dir():
        return [path]
    children = (child for child in sorted(path.iterdir()) if not _is_hidden(PurePath(child.name)))
    return [file for child in children for file in _files_under(child)]


def _is_beside_the_data(file: Path) -> bool:
    return bool(COMPANION.fullmatch(file.name)) or storage.is_own_output(file)


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


class Corpus:
    """All the files of a corpus. It can be read more than once."""

    def __init__(self, options: SourceOptions, keeps_every_row: bool = False) -> None:
        self.options, self.keeps_every_row = options, keeps_every_row
        self._passed_over: list[str] = []
        self.files = find_files(options.corpus_path, self._passed_over)
        self.left_out: dict[str, int] = collections.Counter()
        self.findings: dict[str, str] = {}
        """What reading it showed, such as its format, by a label for the summary and the plan."""
        self.columns: dict[str, str] = {}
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
        passed_over = [*self._passed_over]
        formats: dict[str, list[str]] = collections.defaultdict(list)
        columns: dict[str, None] = {}
        columns_left: dict[str, None] = {}
        for source in self._sources(passed_over):
            yield source
            source.require_readable()
            formats[source.format].append(source.name)
            self.columns |= source.columns
            columns |= {
                field if field == column_name(name) else f"{field} from {name}": None
                for field, name in source.columns.items()
            }
            columns_left |= dict.fromkeys(source.columns_left)
        if sum(map(len, formats.values())) > 1:
            formats = {f"{name} ({_some(files, 3)})": files for name, files in formats.items()}
        findings = {
            "format": ", ".join(formats),
            "columns": _some([*columns], 20),
            "unused": _some([*columns_left], 20),
            "not read": _some(passed_over, 5),
        }
        self.findings |= {label: text for label, text in findings.items() if text}

    def _sources(self, passed_over: list[str]) -> Iterator[Source]:
        for file in self.files:
            try:
                with open(file, "rb") as self._open:
                    for inner, binary in members(file.name, self._open):
                        name = f"{file}/{inner}" if inner else str(file)
                        if COMPANION.fullmatch(PurePath(inner).name):
                            passed_over.append(name)
                        elif not _is_hidden(PurePath(inner)):
                            yield Source(
                                name, binary, self.options, self.left_out, self.keeps_every_row
                            )
            except (*DAMAGE, NotImplementedError, RuntimeError) as error:
                raise UerError(f"{file}: cannot be read: {error}.") from None
            self._finished_bytes += file.stat().st_size


def _some(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
