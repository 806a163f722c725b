"""Whose turn it is, when several datasets are mixed by weight."""

import math
from collections.abc import Sequence

import numpy as np

SHORTEST_PERIOD, LONGEST_PERIOD = 10**4, 10**15
# With this many turns in a period, rounding changes a share by at most 0.5% of itself.
FEWEST_TURNS = 100
BLOCK = 4096


class Mixture:
    """In each period, source s has `quotas[s]` turns, the i-th at time (i + 0.5) / quotas[s].

    A tiny share needs a long period, so the turns are sorted by time one block at a time.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        given, period = np.array(weights, float), SHORTEST_PERIOD
        while given.min() * period < FEWEST_TURNS * given.sum() and period < LONGEST_PERIOD:
            period *= 10
        self.quotas = (given * period / given.sum()).round().astype(np.int64).clip(min=1).tolist()
        self.period = sum(self.quotas)
        self._first, self._turns = 0, list[tuple[int, int]]()

    @property
    def shares(self) -> list[float]:
        return [quota / self.period for quota in self.quotas]

    def turn(self, position: int) -> tuple[int, int]:
        """The source whose turn this is, and how many turns it has had before."""
        periods, place = divmod(position, self.period)
        if not self._first <= place < self._first + len(self._turns):
            self._first, self._turns = place, self._block(place)
        source, earlier = self._turns[place - self._first]
        return source, periods * self.quotas[source] + earlier

    def _block(self, first: int) -> list[tuple[int, int]]:
        # Each source is within one turn of its exact share, which bounds the times to look at.
        margin = 2 * len(self.quotas)
        start, stop = (first - margin) / self.period, (first + BLOCK + margin) / self.period
        skipped = [max(math.ceil(start * quota - 0.5), 0) for quota in self.quotas]
        timed = sorted(
            ((index + 0.5) / quota, source, index)
            for source, quota in enumerate(self.quotas)
            for index in range(skipped[source], min(math.ceil(stop * quota), quota))
        )
        return [turn[1:] for turn in timed[first - sum(skipped) :][:BLOCK]]
