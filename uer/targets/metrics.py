"""Scores of downstream tasks."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

# BIO, BIOES, BMES or BILOU, in either case.
ENTITY_TAG = re.compile(r"O|[BIMELSU]([-_].+)?", re.IGNORECASE)


def classification(labels: np.ndarray, guesses: np.ndarray, classes: int) -> dict[str, float]:
    """F1 is that of the last label if there are two, and else the mean over those that occur."""
    true, guessed, hits = (
        np.bincount(ids, minlength=classes).astype(float)
        for ids in (labels, guesses, labels[labels == guesses])
    )
    f1 = 2 * hits / np.maximum(true + guessed, 1)
    total = true.sum()
    spread = np.sqrt((total**2 - guessed @ guessed) * (total**2 - true @ true))
    return {
        "f1": f1[1] if classes == 2 else f1[true + guessed > 0].mean(),
        "matthews": (hits.sum() * total - true @ guessed) / spread if spread else 0.0,
        "majority_acc": true.max() / total,
    }


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    """Zero if either side is constant."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    return pearson(_ranks(first), _ranks(second))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[which]


def is_entity_tag(tag: str) -> bool:
    return bool(ENTITY_TAG.fullmatch(tag))


def entities(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """The kind, start and end of each entity. Any other tag counts as O.

    As in the CoNLL script, an I- tag that continues nothing starts an entity.
    """
    found, kind, start = set(), None, 0
    for index, tag in enumerate([*tags, "O"]):
        prefix, name = (tag[0].upper(), tag[2:].casefold()) if is_entity_tag(tag) else ("O", "")
        if kind is not None and (prefix not in "IMEL" or name != kind):
            found.add((kind, start, index))
            kind = None
        if kind is None and prefix != "O":
            kind, start = name, index
        if kind is not None and prefix in "ELSU":
            found.add((kind, start, index + 1))
            kind = None
    return found


def entity_scores(sentences: Iterable[tuple[Sequence[str], Sequence[str]]]) -> dict[str, float]:
    """From each sentence's true and guessed tags. There are none if a true tag fits no scheme."""
    true = guessed = hits = 0
    for labels, guesses in sentences:
        if not all(map(is_entity_tag, labels)):
            return {}
        wanted, found = entities(labels), entities(guesses)
        true, guessed, hits = true + len(wanted), guessed + len(found), hits + len(wanted & found)
    return {
        "precision": hits / max(guessed, 1),
        "recall": hits / max(true, 1),
        "f1": 2 * hits / max(true + guessed, 1),
    }
