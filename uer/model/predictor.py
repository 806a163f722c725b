"""What a Loss is given to apply a trained model to new texts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from torch import Tensor

from uer.data.batch import Batch
from uer.data.example import Example
from uer.nn.encoder import Encoder

T = TypeVar("T")
Text = str | Sequence[str]
"""One text, or the two of a pair."""


class Predictor(Protocol):
    """Its methods batch their inputs by length, and yield results in the inputs' order."""

    encoder: Encoder
    trained_length: int
    output_prob: bool
    beam_size: int

    @property
    def summary_position(self) -> int | str:
        """As on a DataLoader: the `at` that gives one state for the whole sequence."""

    def frame(self, texts: Iterable[Text]) -> Iterator[Example]:
        """Each text or pair as training saw it. A warning counts those that had to be cut."""

    def map(
        self,
        examples: Iterable[Example],
        compute: Callable[[dict[str, Tensor], Batch], Iterable[T]],
    ) -> Iterator[T]:
        """`compute` gets what `Loss.forward` would, and gives one result for each example."""

    def map_words(
        self, sentences: Iterable[Sequence[str]], compute: Callable[[Tensor], Tensor]
    ) -> Iterator[Tensor]:
        """For each sentence, `compute` of the first token of each word, however many there are."""

    def in_batches(
        self,
        examples: Iterable[Example],
        compute: Callable[[list[Example], list[int]], Iterable[T]],
    ) -> Iterator[T]:
        """`compute` gets a batch's examples and their numbers, and runs the encoder itself."""
