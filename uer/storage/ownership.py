"""What a command may replace: its own earlier output, and never one of its inputs."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from uer.errors import UerError
from uer.storage.atomic import is_stream, nearest_folder, replacing
from uer.storage.formats import kind_of

# Text and pictures have no room for a mark of who wrote them, so it is an extended attribute.
MARK = "user.uer.output"


def require_apart(output: Path, flag: str, inputs: Mapping[str, Sequence[str]]) -> None:
    """Refuses an output that is an input, by any name. `inputs` has each flag's paths."""
    if not output.is_file():
        return
    for input_flag, paths in inputs.items():
        for given in map(os.path.expanduser, paths):
            is_named = os.path.exists(given) and output.samefile(given)
            if is_named or (covers(given, output) and not is_own_output(output)):
                raise UerError(
                    f"--{flag} {output} would replace an input ({input_flag} {given}). "
                    "Choose another path."
                )


def covers(given: str, path: Path) -> bool:
    """Whether a folder or a glob takes this path in."""
    matches = [given] if os.path.exists(given) else glob.glob(given, recursive=True)
    return any(path.resolve().is_relative_to(Path(match).resolve()) for match in matches)


def require_replaceable(path: Path, flag: str, overwrite: bool) -> None:
    """For a table, a text or a picture, which `writing_output` is about to write."""
    nearest_folder(path)
    if is_stream(path) or not path.exists() or not path.stat().st_size or _is_marked(path):
        return
    if kind := kind_of(path):
        raise UerError(f"--{flag} {path} is a {kind}, so it is not replaced. Choose another path.")
    if not overwrite:
        raise UerError(
            f"--{flag} {path} exists, and cannot be shown to be an unedited output of UER's. "
            "Choose another path, or pass --overwrite."
        )


@contextlib.contextmanager
def writing_output(path: Path) -> Iterator[IO[bytes]]:
    """As `replacing`, and marks the file so that a later command may replace it."""
    with replacing(path) as file:
        yield file
    # Some file systems have no such attributes. Replacing the file then needs --overwrite.
    with contextlib.suppress(OSError, AttributeError):
        os.setxattr(path, MARK, _stamp(path))


def is_own_output(path: Path) -> bool:
    """Whether UER wrote this file: a dataset, a model, a run's log, or a marked output."""
    is_log = path.parent.suffix == ".logs" and (path.parent / ".lock").exists()
    return is_log or _is_marked(path) or bool(kind_of(path))


def _is_marked(path: Path) -> bool:
    with contextlib.suppress(OSError, AttributeError):
        return os.getxattr(path, MARK) == _stamp(path)
    return False


def _stamp(path: Path) -> bytes:
    """It changes when the file is edited."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()
