"""Writes and opens datasets, models and checkpoints: atomically, and without running code."""

import contextlib
import fcntl
import os
import pickle
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from uer.errors import RunError, UerError

FORMAT = 1


class NotOurFile(UerError):
    """The file is whole, but was not written by UER."""


class Damaged(UerError):
    """The file is cut short or corrupt."""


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
        lock(file, wait=True)
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()


def lock(file: IO[Any], wait: bool) -> bool:
    """False if another process holds the lock. Some cluster file systems have no locks at all."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def save(path: Path, kind: str, content: dict[str, Any]) -> None:
    """`content` must hold only tensors and JSON values, or it will not open again."""
    with replacing(path) as file:
        torch.save({"format": FORMAT, "kind": kind} | content, file)


def load_restricted(path: str | Path) -> Any:
    """Any file that `torch.save` wrote, provided that it holds only tensors and plain values."""
    try:
        with open(path, "rb") as file:
            head = file.read(512)
    except OSError as error:
        raise UerError(f"Cannot open {path}: {error.strerror}. Check the path.") from None
    is_zip = head.startswith(b"PK") and b"/data.pkl" in head
    try:
        with warnings.catch_warnings(action="ignore"):
            if is_zip:
                return _load_mapped(path)
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise UerError(
                f"{path} holds pickled code, which UER never runs. Use a file that holds only "
                "tensors and plain values."
            ) from None
        if not head or (is_zip and not is_intact(path)):
            raise Damaged(f"{path} is damaged or incomplete. Copy or write it again.") from None
        if is_zip and not isinstance(error, pickle.UnpicklingError):
            raise RunError(f"Cannot read {path}: {error}") from None
        return None


def is_intact(path: str | Path) -> bool:
    """Reads the whole file, for the checksums that mapping it skips."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile:
        return False


def _load_mapped(path: str | Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", mmap=True, weights_only=True)
    except RuntimeError as error:
        if "allocate memory" not in str(error):
            raise
    # torch maps a file as writable, which Linux refuses for one larger than memory. Fake tensors
    # know where their data lies, so that it can be mapped read-only.
    with FakeTensorMode():
        content = torch.load(path, map_location="cpu", weights_only=True)
    whole = torch.from_numpy(np.memmap(path, np.uint8, "r"))

    def mapped(fake: Any) -> torch.Tensor:
        storage = fake.untyped_storage()
        data = whole[storage._checkpoint_offset :][: storage.nbytes()].view(fake.dtype)
        return data[fake.storage_offset() :].as_strided(fake.shape, fake.stride())

    return tree_map_only(torch.Tensor, mapped, content)


def load(path: str | Path, *kinds: str) -> dict[str, Any]:
    """One of UER's own files, which must be of one of these kinds."""
    content = load_restricted(path)
    if not (isinstance(content, dict) and isinstance(content.get("format"), int)):
        fix = "make one from a corpus with" if kinds[0] == "dataset" else "train one with"
        script = "preprocess.py" if kinds[0] == "dataset" else "pretrain.py"
        raise NotOurFile(f"{path} is not a UER {kinds[0]}; {fix} {script}.")
    if content["format"] > FORMAT:
        raise UerError(
            f"{path} has format {content['format']}, newer than the {FORMAT} that this version "
            "reads. Upgrade UER."
        )
    if content.get("kind") not in kinds:
        raise UerError(f"{path} is a {content.get('kind')}, but a {kinds[0]} is needed here.")
    return content
