"""Keeps weights that oneDNN has packed for its kernels, and notices when one has changed.

A tensor's version counter misses writes through `.data`. So each entry holds a copy-on-write
clone of its weight: that takes no memory, and any write moves the weight to another address.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

# Cloning changes the weight's storage, which two threads must not do at once.
_cloning = threading.Lock()


class PackedWeights:
    """The packed form of each weight, for as long as the weight lives."""

    def __init__(self) -> None:
        self._entries = WeakIdKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return (
            PackedWeights,
            (),
        )  # Packed tensors cannot be copied or pickled, so a copy starts empty.

    def get(self, weight: Tensor, pack: Callable[[Tensor], Tensor]) -> Tensor | None:
        """`pack(weight)`, computed again after any change. None if changes cannot be seen."""
        identity, _, packed = self._entries.get(weight, (None, None, None))
        if identity == _identity(weight):
            return packed
        # NumPy, a mapped file or another process could write to such memory without torch.
        storage = weight.untyped_storage()
        if not storage.resizable() or storage.is_shared():
            return None
        packed = pack(weight)
        with _cloning:
            clone = torch._lazy_clone(weight.detach())
        self._entries[weight] = _identity(weight), clone, packed
        return packed


def _identity(weight: Tensor) -> tuple[Any, ...]:
    # `data_ptr` would count as a write.
    address = torch._C._data_address(weight)  # type: ignore[attr-defined]
    return address, weight.storage_offset(), weight.shape, weight.stride(), weight.dtype
