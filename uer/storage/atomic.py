"""Writes a file whole or not at all."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from uer.errors import RunError, UerError


def nearest_folder(path: Path) -> Path:
    """The closest folder above a file that is yet to be written, checked to be writable."""
    existing = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir():
        raise UerError(f"Cannot write {path}: it is a folder. Name a file inside it.")
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UerError(f"Cannot write {path}: {existing} is not a writable folder. Choose another.")
    return existing


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on disk.

    The temporary name is fixed, so a killed writer's leftover goes with the next write.
    """
    temporary = path.with_name(f".{path.name}.partial")
    try:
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
    except (OSError, RuntimeError) as error:
        # torch reports a failed write as a RuntimeError raised while handling the real one.
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        if not isinstance(cause, OSError):
            raise
        raise RunError(
            f"Cannot write {path}: {cause.strerror}. Files written earlier are intact."
        ) from None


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
