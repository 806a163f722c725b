"""The processes of a run, and what they tell each other."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from uer.errors import UerError

T = TypeVar("T")
_sharing = contextvars.ContextVar("sharing", default=False)


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")
    control: Any = None
    """A gloo group, so that agreeing on a number never waits for a GPU."""

    @property
    def generator(self) -> torch.Generator:
        """The one that dropout draws from on this rank's device."""
        on_gpu = self.device.type == "cuda"
        return (
            torch.cuda.default_generators[self.device.index] if on_gpu else torch.default_generator
        )

    def all_sum(self, values: list[float]) -> list[float]:
        """Each value summed over the ranks."""
        if self.size == 1:
            return values
        sums = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(sums, group=self.control)
        return sums.tolist()

    def all_gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.control)
        return values

    def gather_on_first(self, value: T) -> list[T]:
        """Everyone's value on rank 0, and nothing elsewhere."""
        values = [value] * self.size if self.rank == 0 else []
        if self.size > 1:
            dist.gather_object(value, values or None, dst=0, group=self.control)
        return values

    def on_first(self, action: Callable[[], T]) -> T:
        """Rank 0 acts, and every rank gets its result or its error."""
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = action()
            except UerError as error:
                outcome = error
        outcome = self.all_gather(outcome)[0]
        if isinstance(outcome, UerError):
            raise outcome
        return outcome

    @contextlib.contextmanager
    def sharing_a_batch(self) -> Iterator[None]:
        """While every rank computes its part of one batch, `gather` joins the parts."""
        token = _sharing.set(self.size > 1)
        try:
            yield
        finally:
            _sharing.reset(token)


def gather(rows: Tensor) -> tuple[Tensor, int]:
    """The rows of all processes in order, with gradients, and the index of this one's first.

    Each process must give the same number of rows. A held-out batch is scored on its own.
    """
    if not _sharing.get():
        return rows, 0
    return _Gather.apply(rows), dist.get_rank() * len(rows)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [rows.new_empty(rows.shape) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        total = grad.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]
