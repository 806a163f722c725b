"""What a network remembers between steps of generation."""

import torch
from torch import Tensor

from uer.data.batch import Layout

# Attention reads a cached tensor whole, unused positions included, so it grows in small steps.
GROWTH = 16


class Cache(dict[str, Tensor]):
    """Named tensors with one row for each sequence being written."""

    def select(self, rows: Tensor) -> None:
        """Keeps, repeats or reorders sequences."""
        self.update({name: tensor.index_select(0, rows) for name, tensor in self.items()})

    def record(self, name: str, flat: Tensor, layout: Layout, axis: int = 1) -> Tensor:
        """Stores these tokens' values; returns all so far, with positions along `axis`."""
        shape = [len(layout.sources), *flat.shape[1:]]
        stored = self[name] if name in self else flat.new_zeros(*shape[:axis], 0, *shape[axis:])
        if (missing := layout.position_count - stored.shape[axis]) > 0:
            room = flat.new_zeros(*shape[:axis], missing + -missing % GROWTH, *shape[axis:])
            stored = self[name] = torch.cat([stored, room], axis)
        layout.write(flat, stored.movedim(axis, 1))
        return stored
