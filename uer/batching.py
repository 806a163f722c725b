"""Feeds texts to a trained model in batches of like length, and keeps their order."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from uer.data.example import Example
from uer.errors import UerError
from uer.text.base import Tokenizer

T = TypeVar("T")
Inferring = Callable[[], AbstractContextManager[Any]]
BATCHES_SORTED_TOGETHER = 16


def prompts_of(tokenizer: Tokenizer, texts: Iterable[str], limit: int | None) -> Iterator[Example]:
    """Texts in which special tokens may be spelled out."""
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise UerError(f"Text {number} is a pair or not a string, but one text is needed.")
        example = Example.framed(tokenizer, tokenizer.encode(text, markers=True))
        if limit and len(example.tokens) > limit:
            raise UerError(
                f"Text {number} has {len(example.tokens)} tokens, but the model has only {limit} "
                "positions. Shorten it."
            )
        yield example


def in_batches(
    examples: Iterable[Example],
    batch_size: int,
    compute: Callable[[list[Example], list[int]], Iterable[T]],
    inferring: Inferring,
) -> Iterator[T]:
    """`compute` gets a batch's examples and their numbers, and gives one result for each."""
    numbered = enumerate(examples)
    while window := dict(itertools.islice(numbered, batch_size * BATCHES_SORTED_TOGETHER)):
        by_length = sorted(window, key=lambda number: len(window[number].tokens))
        results: dict[int, T] = {}
        with inferring():
            for start in range(0, len(window), batch_size):
                numbers = by_length[start : start + batch_size]
                results.update(
                    zip(numbers, compute([window[n] for n in numbers], numbers), strict=True)
                )
        yield from (results[number] for number in window)
