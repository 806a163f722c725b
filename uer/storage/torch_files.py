"""Opens what `torch.save` wrote, without running any code in it."""

import os
import pickle
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from uer.errors import RunError, UerError


class Damaged(UerError):
    """The file is cut short or corrupt."""

    def __str__(self) -> str:
        return f"{self.args[0]} is damaged or incomplete. Copy or write it again."


def load_restricted(path: str | Path) -> Any:
    """Any file that `torch.save` wrote, provided that it holds only tensors and plain values.

    Tensors are mapped and not read, so only `verify` finds damage inside them.
    """
    is_zip = is_torch_zip(path)
    if is_zip:
        verify(path, only=lambda part: "/data/" not in part.filename)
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
        if not os.path.getsize(path):
            raise Damaged(path) from None
        if is_zip and not isinstance(error, pickle.UnpicklingError):
            verify(path)
            raise RunError(f"Cannot read {path}: {error}") from None
        return None


def is_torch_zip(path: str | Path) -> bool:
    try:
        with open(path, "rb") as file:
            head = file.read(512)
    except OSError as error:
        raise UerError(f"Cannot open {path}: {error.strerror}. Check the path.") from None
    return head.startswith(b"PK") and b"/data.pkl" in head


def verify(path: str | Path, only: Callable[[zipfile.ZipInfo], bool] = lambda _: True) -> None:
    """Reads the parts of a file, and raises Damaged if one does not match its checksum."""
    try:
        with zipfile.ZipFile(path) as archive:
            for part in filter(only, archive.infolist()):
                with archive.open(part) as content:
                    while content.read(2**20):
                        pass
    except Exception:  # A damaged table of contents raises errors of every kind.
        raise Damaged(path) from None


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
