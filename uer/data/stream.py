"""The endless order of training examples: a pure function of the seed and the position."""

import threading
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from uer.data.example import Example
from uer.data.loader import DataLoader
from uer.data.mixture import Mixture
from uer.data.ranges import derive_seed, permute
from uer.errors import UerError

SHUFFLE_BLOCK = 4096
_thread = threading.local()


class Examples(Protocol):
    def __len__(self) -> int: ...

    def build(self, index: int, rng: np.random.Generator, progress: float) -> Example: ...

    def notes(self) -> list[str]: ...


class LoadedExamples:
    """The examples of one or more targets: one loader builds each, and all annotate it."""

    def __init__(self, builder: DataLoader, loaders: Sequence[DataLoader]) -> None:
        self.builder, self.loaders = builder, loaders
        for loader in loaders:
            loader.check()
        if not len(builder):
            raise UerError(
                f"No text in {builder.dataset.name} gives an example. "
                "Check the corpus, --min_length, --max_length and --min_words."
            )

    def __len__(self) -> int:
        return len(self.builder)

    def build(self, index: int, rng: np.random.Generator, progress: float) -> Example:
        for loader in self.loaders:
            loader.progress = progress
        example = self.builder.example(index, rng)
        for loader in self.loaders:
            loader.annotate(example, rng)
        if len(example.tokens) > self.builder.seq_length:
            raise UerError(
                f"{type(self.builder).__name__} made an example of {len(example.tokens)} tokens, "
                f"but self.seq_length is {self.builder.seq_length}. Cut it to fit."
            )
        return example

    def notes(self) -> list[str]:
        others = (loader for loader in self.loaders if type(loader).notes is not DataLoader.notes)
        return list(dict.fromkeys(n for loader in (self.builder, *others) for n in loader.notes()))


def build_examples(
    examples: Examples, indices: Iterable[int], key: int, progress: float = 1.0
) -> list[Example]:
    """Each from a generator of its own, which depends only on `key` and the index."""
    # Making a generator costs more than most examples do, so one is given new keys instead.
    if not hasattr(_thread, "rng"):
        _thread.rng = np.random.Generator(np.random.Philox(0))
        _thread.state = _thread.rng.bit_generator.state
    rng, state, built = _thread.rng, _thread.state, []
    for index in indices:
        state["state"]["key"] = (key, index)
        rng.bit_generator.state = state
        built.append(examples.build(index, rng, progress))
    return built


class Stream:
    """Epoch after epoch of one or more sources, each shuffled whole, mixed by weight."""

    def __init__(self, sources: Sequence[Examples], weights: Sequence[float], seed: int) -> None:
        self.sources, self.seed = sources, seed
        self.mixture = Mixture(weights or [len(source) for source in sources])
        self._shuffled: dict[int, tuple[tuple[int, int], list[int], int]] = {}

    def __len__(self) -> int:
        """One epoch: as many examples as the sources hold together."""
        return sum(map(len, self.sources))

    def examples(self, positions: range, progress: float) -> list[Example]:
        built = []
        for position in positions:
            source, drawn = self.mixture.turn(position)
            index, key = self._locate(source, drawn)
            built += build_examples(self.sources[source], (index,), key, progress)
        return built

    def _locate(self, source: int, drawn: int) -> tuple[int, int]:
        """The index and the key of a source's example, after `drawn` earlier ones."""
        length = len(self.sources[source])
        epoch, place = divmod(drawn, length)
        block, within = divmod(place, SHUFFLE_BLOCK)
        if source not in self._shuffled or self._shuffled[source][0] != (epoch, block):
            key = derive_seed(self.seed, source, epoch)
            places = np.arange(block * SHUFFLE_BLOCK, min((block + 1) * SHUFFLE_BLOCK, length))
            self._shuffled[source] = (epoch, block), permute(places, length, key).tolist(), key
        _, indices, key = self._shuffled[source]
        return indices[within], key
