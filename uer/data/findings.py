"""What reading a corpus showed, for the summary and the plan."""

import numpy as np

from uer.data.dataset import Dataset
from uer.data.ranges import BLOCK

MOST_CLASSES_SHOWN, LONGEST_CLASS_SHOWN = 50, 60


def what_was_read(dataset: Dataset) -> list[tuple[str, str]]:
    """What reading the corpus showed, and the classes with their counts in the whole dataset."""
    lines = list(dataset.summary.get("findings", {}).items())
    for column, names in dataset.content["names"].items():
        counts = _class_counts(dataset, column)
        shown = sorted(np.argsort(-counts, kind="stable")[:MOST_CLASSES_SHOWN])
        classes = ", ".join(f"{names[i][:LONGEST_CLASS_SHOWN]} ({counts[i]:,})" for i in shown)
        lines.append(
            (column, f"{len(names):,} values: {classes}{', ...' * (len(names) > len(shown))}")
        )
    return lines


def _class_counts(dataset: Dataset, column: str) -> np.ndarray:
    """Of records for a label, and of words for a tag."""
    content = dataset.content
    ids = (content["labels"] | content["tags"])[column].numpy()
    counts = np.zeros(len(content["names"][column]), np.int64)
    for start in range(0, len(ids), BLOCK):
        block = ids[start : start + BLOCK]
        if column in content["tags"]:
            block = block[dataset.word_starts(np.arange(start, start + len(block)))]
        counts += np.bincount(block, minlength=len(counts))
    return counts
