"""A batch as one block of memory, which crosses a pipe, and then the bus, in one piece."""

import io
import pickle
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

# Compiled kernels expect each tensor to start at such a multiple of bytes.
ALIGNMENT = 64


class Parcel(NamedTuple):
    outline: bytes
    """The pickled value, with each tensor replaced by its place in the block."""
    block: np.ndarray

    @classmethod
    def of(cls, value: Any) -> Self:
        parts: list[np.ndarray] = []

        class Packer(pickle.Pickler):
            def persistent_id(self, item: Any) -> Any:
                if not isinstance(item, Tensor):
                    return None
                start, content = sum(map(len, parts)), item.numpy().ravel().view(np.uint8)
                parts.extend([content, np.zeros(-len(content) % ALIGNMENT, np.uint8)])
                return start, start + len(content), item.dtype, tuple(item.shape)

        Packer(outline := io.BytesIO()).dump(value)
        return cls(outline.getvalue(), np.concatenate(parts))

    def unpack(self, block: Tensor) -> Any:
        """The value, with its tensors in `block`, which is a copy of this one's on any device."""

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, place: Any) -> Tensor:
                start, stop, dtype, shape = place
                # Through `data`, the compiler does not see a view, whose base it would track.
                return block[start:stop].view(dtype).view(shape).data

        return Unpacker(io.BytesIO(self.outline)).load()
