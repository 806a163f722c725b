"""Reads UER-py's datasets: pickles of lists, tuples and numbers, one after another.

Nothing in a file says which target it is for, so that is told from the form of its instances.
"""

import itertools
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from uer.data.example import Example
from uer.errors import UerError
from uer.interop.examples import ExampleFile

SAMPLED_INSTANCES = 256


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise PermissionError(f"{module}.{name}")


def is_pickle(start: bytes) -> bool:
    """Protocol 2 is left out: UER-py never wrote it, but `torch.save` does."""
    return start[:2] in (b"\x80\x03", b"\x80\x04", b"\x80\x05")


def open_pickles(path: Path, targets: Sequence[str]) -> ExampleFile:
    """In 2024, lm and unmasked mlm instances can look alike; the run's `targets` then decide."""
    sample = list(itertools.islice(_instances(path), SAMPLED_INSTANCES))
    try:
        is_2024 = isinstance(sample[0][0], tuple | list) and isinstance(sample[0][0][0], list)
        target, parse = _kind_2024(sample, "lm" in targets) if is_2024 else _kind_2019(sample)
        lengths = _lengths_2024(sample[0], target) if is_2024 else {"seq_length": len(sample[0][0])}
    except (IndexError, KeyError, TypeError, ValueError):
        raise UerError(
            f"{path} is not a UER-py dataset for bert, nsp, mlm, lm, bilm, cls or s2s. "
            "Make a dataset from its corpus with preprocess.py."
        ) from None

    def examples() -> Iterator[Example]:
        for number, instance in enumerate(_instances(path), 1):
            try:
                yield parse(*instance)
            except (IndexError, OverflowError, TypeError, ValueError):
                raise UerError(
                    f"{path}, instance {number:,} is not one for {target}, as the first ones are. "
                    "Make a dataset from its corpus with preprocess.py."
                ) from None

    return ExampleFile(path, {"target": target.split(), **lengths}, examples)


def _instances(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek(1):
            try:
                record = _PlainUnpickler(file).load()
            except PermissionError as error:
                raise UerError(
                    f"{path} holds pickled code ({error}), which UER never runs. "
                    "Make a dataset from its corpus with preprocess.py."
                ) from None
            except Exception:  # Broken pickles raise errors of every kind.
                raise UerError(f"{path} is damaged or incomplete. Copy it again.") from None
            yield from record if isinstance(record, list) else [record]


def _ids(values: Sequence[int]) -> np.ndarray:
    return np.fromiter(values, np.int64)


def _bilm(example: Example, forward: Sequence[int], backward: Sequence[int]) -> Example:
    length = len(example.tokens)
    answers = _ids([*forward[:length], *backward[:length]])
    labels = np.stack([answers, np.arange(2).repeat(length)], axis=1)
    return example.predict("bilm", labels, at=np.tile(np.arange(length), 2))


def _lm(tokens: np.ndarray, answers: np.ndarray) -> Example:
    return Example(tokens).predict("lm", answers[: len(tokens)], at=np.arange(len(tokens)))


Kind = tuple[str, Callable[..., Example]]


def _kind_2019(sample: list[Any]) -> Kind:
    """Sequences are padded with zeros, and `seg` is 0 there and else 1 or 2."""

    def plain(src: list[int], seg: list[int]) -> Example:
        segments = _ids(seg) - 1
        return Example(_ids(src)[segments >= 0], segments[segments >= 0])

    def masked(src: list[int], tgt: list[int], seg: list[int]) -> Example:
        at = np.flatnonzero(tgt)
        return plain(src, seg).predict("mlm", _ids(tgt)[at], at=at)

    match sample[0]:
        case [list(), list(), int(), list()]:
            return "bert", lambda src, tgt, y, seg: masked(src, tgt, seg).predict("nsp", y)
        case [list(), list(), list(), list()]:
            return "bilm", lambda src, ahead, back, seg: _bilm(plain(src, seg), ahead, back)
        case [list(), int(), list()]:
            target = "nsp" if all(2 in seg for *_, seg in sample) else "cls"
            return target, lambda src, y, seg: plain(src, seg).predict(target, y)
    rows = [(plain(src, seg).tokens, np.trim_zeros(_ids(tgt), "b")) for src, tgt, seg in sample]
    if all(len(src) == len(tgt) and np.array_equal(src[1:], tgt[:-1]) for src, tgt in rows):
        return "lm", lambda src, tgt, seg: _lm(plain(src, seg).tokens, _ids(tgt))
    if any(0 in tgt for _, tgt in rows):
        return "mlm", masked
    return "s2s", lambda src, tgt, seg: plain(src, seg).predict("s2s", [*filter(None, tgt)])


def _kind_2024(sample: list[Any], for_lm: bool) -> Kind:
    """A sequence is its ids and a count of padding, and `ends` says where its first text ends."""

    def plain(src: Any, ends: list[int], picks: Any = None) -> Example:
        tokens = _ids(src[0])
        example = Example(tokens, (np.arange(len(tokens)) >= ends[0]).astype(np.int64))
        if picks is not None:
            at, labels = np.array(picks, np.int64).reshape(len(picks), 2).T
            example.predict("mlm", labels, at=at)
        return example

    # A sentence pair gives the ends of its texts, and a labelled pair their lengths.
    is_pair = all(ends[0] < ends[-1] and sum(ends) > len(src[0]) for src, *_, ends in sample)
    term = "nsp" if is_pair else "cls"
    match sample[0]:
        case [_, list(), int(), list()] if is_pair:
            return "bert", lambda src, picks, y, ends: plain(src, ends, picks).predict("nsp", y)
        case [_, int(), list()]:
            target = "bert" if is_pair else "cls"
            return target, lambda src, y, ends: plain(src, ends).predict(term, y)
        case [_, list(), list(), [_]]:
            return "bilm", lambda src, ahead, back, ends: _bilm(plain(src, ends), ahead, back)
        case [_, [list(), int()], [_]]:
            return "s2s", lambda src, tgt, ends: plain(src, ends).predict("s2s", _ids(tgt[0]))
        case [_, list(), [_]]:
            return "mlm", lambda src, picks, ends: plain(src, ends, picks)
        case [_, [_]] if for_lm or any(len(src[0]) > ends[0] for src, ends in sample):
            # The last token has nothing after it to predict.
            return "lm", lambda src, _: _lm(_ids(src[0][:-1]), _ids(src[0][1:]))
        case [_, [_]]:
            return "mlm", plain
    raise ValueError(sample[0])


def _lengths_2024(instance: Any, target: str) -> dict[str, int]:
    """A text that is both read and predicted was stored one token longer."""

    def padded(sequence: Any) -> int:
        return len(sequence[0]) + sequence[1]

    lengths = {"seq_length": padded(instance[0]) - (target == "lm")}
    return lengths | ({"tgt_seq_length": padded(instance[1]) - 1} if target == "s2s" else {})
