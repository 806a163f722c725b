"""Indexing that needs no table as long as the data: sets of ranges, and a keyed permutation."""

import hashlib
from collections.abc import Iterator

import numpy as np

BLOCK = 2**20


class Ranges:
    """Sorted half-open ranges of integers, indexed as the sequence of all their members."""

    def __init__(self, starts: np.ndarray, stops: np.ndarray) -> None:
        starts, stops = np.asarray(starts, np.int64), np.asarray(stops, np.int64)
        self.starts, self.stops = starts[stops > starts], stops[stops > starts]
        self._ends = (self.stops - self.starts).cumsum()
        self._length = int(self._ends[-1]) if len(self._ends) else 0

    @classmethod
    def of(cls, members: np.ndarray) -> "Ranges":
        """From sorted, distinct integers."""
        opens = np.diff(members, prepend=-2) > 1
        return cls(members[opens], members[np.roll(opens, -1)] + 1)

    @classmethod
    def joined(cls, parts: "list[Ranges]") -> "Ranges":
        none = np.empty(0, np.int64)
        starts, stops = [none, *(p.starts for p in parts)], [none, *(p.stops for p in parts)]
        return cls(np.concatenate(starts), np.concatenate(stops))

    def __len__(self) -> int:
        return self._length

    def locate(self, index: int) -> tuple[int, int]:
        """Which range holds the member at this index, and the member."""
        which = int(self._ends.searchsorted(index, "right"))
        return which, self.stops.item(which) - self._ends.item(which) + index

    def __getitem__(self, index: int) -> int:
        return self.locate(index)[1]

    def members(self, indices: np.ndarray) -> np.ndarray:
        return indices + (self.stops - self._ends)[self._ends.searchsorted(indices, "right")]

    def mapped(self, offsets: np.ndarray) -> "Ranges":
        """From ranges of records to those of their lines, or from lines to tokens."""
        return Ranges(offsets[self.starts], offsets[self.stops])

    def complement(self, total: int) -> "Ranges":
        return Ranges(np.append(0, self.stops), np.append(self.starts, total))

    def blocks(self) -> Iterator[np.ndarray]:
        """All the members, in arrays of bounded size."""
        for start in range(0, len(self), BLOCK):
            yield self.members(np.arange(start, min(start + BLOCK, len(self))))


def derive_seed(*parts: object) -> int:
    """64 bits that depend on every part, and on nothing else."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def permute(indices: np.ndarray, length: int, key: int) -> np.ndarray:
    """Where a keyed shuffle of `range(length)` takes these indices.

    A Feistel network permutes the next power of four; results past the end go through it again.
    """
    half = max((length - 1).bit_length() + 1, 8) // 2
    shift, low = np.uint64(half), np.uint64(2**half - 1)
    keys = [np.uint64(derive_seed(key, stage)) for stage in range(6)]
    result = np.array(indices, np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        left, right = result[pending] >> shift, result[pending] & low
        for stage_key in keys:
            mixed = (right ^ stage_key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
            left, right = right, left ^ (mixed >> np.uint64(64 - half))
        result[pending] = (left << shift) | right
        pending = pending[result[pending] >= length]
    return result.astype(np.int64)
