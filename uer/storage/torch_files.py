"""Opens what `torch.save` wrote, without running any code in it."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from uer.errors import RunError, UerError


class Damaged(UerError):
    """The file is cut short or corrupt."""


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
