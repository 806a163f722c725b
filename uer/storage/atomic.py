"""Writes a file whole or not at all."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from uer.errors import RunError, UerError


def nearest_folder(path: Path) -> Path:
    """The closest folder above a file that is yet to be written, checked to be writable."""
    if is_stream(path):
        return Path(tempfile.gettempdir())
    existing = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir():
        raise UerError(f"Cannot write {path}: it is a folder. Name a file inside it.")
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UerError(f"Cannot write {path}: {existing} is not a writable folder. Choose another.")
    return existing


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file whose content reaches `path` only once it is whole.

    A link, a pipe or a device is written through. Any other path is replaced, once the new file
    is on disk.
    """
    try:
        with _into_stream(path) if is_stream(path) else _over_file(path.resolve()) as file:
            yield file
    except BrokenPipeError:
        raise
    except (OSError, RuntimeError) as error:
        # torch reports a failed write as a RuntimeError raised while handling the real one.
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        if not isinstance(cause, OSError):
            raise
        raise RunError(
            f"Cannot write {path}: {cause.strerror}. Files written earlier are intact."
        ) from None


def is_stream(path: Path) -> bool:
    """Whether this is a pipe, a device, or an open file such as /dev/stdout."""
    is_descriptor = re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+", str(path))
    return bool(is_descriptor) or (path.exists() and not path.is_file() and not path.is_dir())


@contextlib.contextmanager
def _into_stream(path: Path) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:  # A writer may seek, which a pipe cannot.
        yield file
        file.seek(0)
        with open(path, "ab") as stream:
            shutil.copyfileobj(file, stream)


@contextlib.contextmanager
def _over_file(path: Path) -> Iterator[IO[bytes]]:
    # The name is fixed, so that a killed writer's leftover goes with the next write.
    temporary = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    with _open_alone(temporary) as file:
        try:
            file.truncate()
            yield file
            file.flush()
            os.fsync(file.fileno())
            temporary.replace(path)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _open_alone(path: Path) -> IO[bytes]:
    """Waits for any other writer of this path, which renames the file away when it is done."""
    while True:
        file = open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb")  # noqa: SIM115
        _lock(file, wait=True)
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()


def lock_within(file: IO[Any], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_locked := _lock(file, wait=False)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return is_locked


def _lock(file: IO[Any], wait: bool) -> bool:
    """False if another process holds the lock. Some cluster file systems have no locks at all."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
