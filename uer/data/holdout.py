"""Splits whole records off a dataset for evaluation, the same ones whatever the seed."""

import numpy as np

from uer.data.dataset import Dataset
from uer.data.ranges import BLOCK, Ranges, permute

DEFAULT_FRACTION = 0.02
DEFAULT_MAX_TOKENS = 100_000
TINY_CORPUS_TOKENS = 20_000


def hold_out(dataset: Dataset, fraction: float | None) -> tuple[Dataset, Dataset | None]:
    """The training part and the held-out part, if there is one."""
    total = dataset.token_count
    if fraction == 0 or (fraction is None and total < TINY_CORPUS_TOKENS):
        return dataset, None
    budget = total * fraction if fraction else min(total * DEFAULT_FRACTION, DEFAULT_MAX_TOKENS)
    count = len(dataset.records)
    if count == 1:
        return _hold_out_last_lines(dataset, budget)
    chosen, left = [], budget
    for start in range(0, count, BLOCK):
        records = permute(np.arange(start, min(start + BLOCK, count)), count, key=0)
        sizes = dataset.line_offsets[dataset.record_offsets[records + 1]].astype(np.int64)
        sizes -= dataset.line_offsets[dataset.record_offsets[records]]
        records, sizes = records[sizes <= budget], sizes[sizes <= budget]
        # The record that crosses the budget is taken too, and pair targets need a second one.
        taken = max(int(sizes.cumsum().searchsorted(left)) + 1, 2)
        chosen.append(records[:taken])
        if (left := left - sizes[:taken].sum()) <= 0:
            break
    held = Ranges.of(np.sort(np.concatenate(chosen)))
    if not 0 < len(held) < count:
        return dataset, None
    return dataset.limited_to(held.complement(count)), dataset.limited_to(held)


def _hold_out_last_lines(dataset: Dataset, budget: float) -> tuple[Dataset, Dataset | None]:
    """A corpus without blank lines is one record, whose end serves as a second."""
    cut = dataset.line_at(dataset.token_count - max(int(budget), 1))
    if cut < 1 or dataset.layout != "documents":
        return dataset, None
    offsets = np.array([0, cut, len(dataset.lines)], dataset.record_offsets.dtype)
    first, second = Ranges.of(np.array([0])), Ranges.of(np.array([1]))
    return dataset.limited_to(first, offsets), dataset.limited_to(second, offsets)
