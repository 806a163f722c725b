"""Splits whole records off a dataset for evaluation, the same ones whatever the seed."""

from collections.abc import Callable

import numpy as np

from uer.data.dataset import Dataset
from uer.data.finished import repeats_text
from uer.data.ranges import BLOCK, Ranges, permute
from uer.data.stream import LoadedExamples
from uer.errors import UerError

DEFAULT_FRACTION = 0.02
DEFAULT_MAX_TOKENS = 100_000
TINY_CORPUS_TOKENS = 20_000


def split(
    dataset: Dataset,
    fraction: float | None,
    examples_of: Callable[..., LoadedExamples],
    notes: list[str],
) -> tuple[LoadedExamples, LoadedExamples | None]:
    """The training and held-out examples. Where it cannot do as usual, it adds to `notes`."""
    # The loader checks the whole first, since a split can cut one document into two.
    whole = examples_of(dataset, training=True)
    if repeats_text(dataset) and fraction != 0:
        cause = f"{dataset.name} repeats its text in several examples"
        if fraction is None:
            notes.append(f"{cause}, so none is held out; give --valid_dataset_path")
            return whole, None
        notes.append(f"{cause}, so held-out scores will be too good")
    training, held = hold_out(dataset, fraction)
    problem = "it is too small, or its documents too few"
    if held:
        try:
            examples = examples_of(training, training=True)
            return examples, examples_of(held, training=False)
        except UerError:
            problem = "so small a part of it cannot serve the target"
    if fraction:
        raise UerError(
            f"Cannot hold out {fraction:.0%} of {dataset.name}: {problem}. "
            "Change --valid_fraction, or give --valid_dataset_path."
        )
    if fraction is None:
        notes.append(f"nothing of {dataset.name} is held out: {problem}")
    return whole, None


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
