"""What a network remembers between steps of generation."""

from torch import Tensor

from uer.data.batch import Layout


class Cache(dict[str, Tensor]):
    """Named tensors with one row for each sequence being written."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity

    def select(self, rows: Tensor) -> None:
        """Keeps, repeats or reorders sequences."""
        self.update({name: tensor.index_select(0, rows) for name, tensor in self.items()})

    def record(self, name: str, flat: Tensor, layout: Layout, capacity: int = 0) -> Tensor:
        """Stores these tokens' values at their positions; returns [sequences, capacity, ...]."""
        if name not in self:
            shape = (len(layout.sources), capacity or self.capacity, *flat.shape[1:])
            self[name] = flat.new_zeros(shape)
        self[name][layout.rows, layout.positions] = flat[: len(layout.rows)]
        return self[name]
