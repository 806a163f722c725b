"""Examples of random text, in which each token can be traced to its place in the dataset."""

import copy
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from uer.commands.check_target.bench import BATCH_SIZE, PROGRESS, Bench
from uer.data.example import Example
from uer.data.stream import Stream

ALPHABET_SIZE = 8
NOT_FROM_TEXT = -1


@dataclass
class Traced:
    """An example, with the dataset index that each input token and each label was copied from."""

    position: int
    example: Example
    inputs: np.ndarray
    answers: dict[str, np.ndarray]


class RandomText:
    """The bench's dataset, its tokens drawn from a few letters."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.rng = bench, np.random.default_rng(0)
        dataset, schema = copy.copy(bench.dataset), bench.schema
        sides = (schema.tokenizer, schema.target_tokenizer)
        ids = functools.reduce(np.intersect1d, (np.flatnonzero(~t.is_special) for t in sides))
        # Chinese letters would change which tokens form words, and so which are masked together.
        latin = ids[[schema.tokenizer.pieces[each].isascii() for each in ids]]
        self.digits = latin if len(latin) >= ALPHABET_SIZE else ids
        self.letters = self.digits[-ALPHABET_SIZE:]
        self.vocabulary_sizes = {len(tokenizer) for tokenizer in sides}
        self.tokens = dataset.tokens = np.zeros(dataset.token_count, np.int64)
        self.stream = Stream([bench.source(dataset)], [], seed=0)

    def fresh(self, step: int, count: int = 2 * BATCH_SIZE) -> list[Example]:
        self.tokens[:] = self.rng.choice(self.letters, len(self.tokens))
        return self.stream.examples(range(step * count, (step + 1) * count), PROGRESS)

    def before_and_after(self, position: int, index: int) -> list[Example]:
        """The example at this position, with one letter and then another at a dataset index."""
        examples = []
        for letter in self.rng.permutation(self.letters)[:2]:
            self.tokens[index] = letter
            examples += self.stream.examples(range(position, position + 1), PROGRESS)
        return examples

    def traced(self, positions: range) -> Iterator[Traced]:
        """Builds each example from several texts, of which the n-th holds each index's n-th digit.

        A token's values then spell the index that it came from. A random text confirms it.
        """
        base, indices = len(self.digits), np.arange(len(self.tokens))
        powers = base ** np.arange(math.ceil(math.log(len(indices) + 1, base)))
        spelling = self.digits[indices // powers[:, None] % base]
        texts = np.concatenate([spelling, self.rng.choice(self.digits, (1, len(indices)))])
        builds = []
        for text in texts:
            self.tokens[:] = text
            builds.append(self.stream.examples(positions, PROGRESS))

        def sources(versions: list[np.ndarray]) -> np.ndarray:
            if versions[0].ndim > 1 or len({each.shape for each in versions}) > 1:
                return np.full(len(versions[-1]), NOT_FROM_TEXT)
            values = np.stack(versions)
            spelled = powers @ self.digits.searchsorted(values[:-1]) % len(indices)
            return np.where((texts[:, spelled] == values).all(0), spelled, NOT_FROM_TEXT)

        for position, *versions in zip(positions, *builds, strict=True):
            example = versions[-1]
            answers = {t: sources([e.terms[t].labels for e in versions]) for t in example.terms}
            yield Traced(position, example, sources([e.tokens for e in versions]), answers)
