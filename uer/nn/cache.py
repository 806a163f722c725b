"""What a network remembers between steps of generation."""

import torch
from torch import Tensor

from uer.data.batch import Layout

# Whole tensors multiply faster than slices of larger ones, so they grow by this much at a time.
GROWTH = 16


class Cache(dict[str, Tensor]):
    """Named tensors with one row for each sequence being written."""

    _latest: tuple[Layout, int] | None = None

    def select(self, rows: Tensor) -> None:
        """Keeps, repeats or reorders sequences."""
        self.update({name: tensor.index_select(0, rows) for name, tensor in self.items()})

    def record(self, name: str, flat: Tensor, layout: Layout, axis: int = 1) -> Tensor:
        """Stores these tokens' values; returns all so far, with positions along `axis`."""
        shape = [len(layout.sources), *flat.shape[1:]]
        stored = self[name] if name in self else flat.new_zeros(*shape[:axis], 0, *shape[axis:])
        if not self._latest or self._latest[0] is not layout:  # One read from a GPU for all layers.
            self._latest = layout, int(layout.positions.max()) + 1
        if (missing := self._latest[1] - stored.shape[axis]) > 0:
            room = flat.new_zeros(*shape[:axis], missing + -missing % GROWTH, *shape[axis:])
            stored = self[name] = torch.cat([stored, room], axis)
        stored.movedim(axis, 1)[layout.rows, layout.positions] = flat[: len(layout.rows)]
        return stored
