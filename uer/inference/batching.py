"""Runs a trained encoder over new texts, in batches of like length, and keeps their order."""

import itertools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from uer.data.batch import Batch, collate
from uer.data.example import Example, fitted_lengths
from uer.data.loader import FramingVersion, summary_position
from uer.data.windows import window, window_count
from uer.errors import UerError
from uer.kernels.memory import inference_batch_tokens
from uer.model.predictor import Text
from uer.nn.encoder import Encoder
from uer.text.base import Tokenizer

T = TypeVar("T")
BATCHES_SORTED_TOGETHER = 16
TOKENIZED_TOGETHER = 1024


@dataclass
class BatchingPredictor:
    """The `uer.Predictor` of a loaded model. The methods are documented there."""

    encoder: Encoder
    tokenizer: Tokenizer
    seq_length: int
    trained_length: int
    batch_size: int
    inference_mode: Callable[[], AbstractContextManager[Any]] = nullcontext
    output_prob: bool = False
    beam_size: int = 1
    needs_pairs: bool = False
    reads_verbatim: bool = False
    framing_version: int | None = FramingVersion.framing_version

    @property
    def summary_position(self) -> int | str:
        return summary_position(self.encoder.visibility, self.encoder.attends, self.framing_version)

    def frame(self, texts: Iterable[Text]) -> Iterator[Example]:
        cut = 0
        for group in _groups(texts):
            rows = [[text] if isinstance(text, str) else list(text) for text in group]
            self._require_texts_or_pairs(rows)
            encoded = iter(self.encode([text for row in rows for text in row]))
            for row in rows:
                parts = list(itertools.islice(encoded, len(row)))
                kept = self._fitted([*map(len, parts)])
                cut += sum(kept) < sum(map(len, parts))
                yield Example.framed(
                    self.tokenizer, *(part[:n] for part, n in zip(parts, kept, strict=True))
                )
        if cut:
            message = f"{cut:,} texts were cut to {self.seq_length} tokens; see --seq_length."
            warnings.warn(message, stacklevel=2)

    def encode(self, texts: list[str]) -> Sequence[Any]:
        """Each text's ids, as the model's training gave them."""
        if self.reads_verbatim:
            return self.tokenizer.encode_verbatim(texts)
        ids, _, lengths = self.tokenizer.encode_lines([text.strip() for text in texts])
        return np.split(ids, lengths.cumsum()[:-1])

    def _fitted(self, lengths: list[int]) -> list[int]:
        room = self.seq_length - self.tokenizer.template.markers(len(lengths))
        # Of two long texts, transformers gives an odd place to the longer, and UER to the first.
        order = -1 if self.reads_verbatim and lengths[-1] >= lengths[0] else 1
        return fitted_lengths(lengths[::order], room)[::order]

    def _require_texts_or_pairs(self, rows: list[list[str]]) -> None:
        for row in rows:
            if len(row) not in ((2,) if self.needs_pairs else (1, 2)):
                wanted = "pairs, as in training" if self.needs_pairs else "texts or pairs"
                raise UerError(
                    f"The model takes {wanted}, not {str(row)[:60]}. Name a file's second column "
                    "text_b or give --text_b_field; in Python, pass a list of tuples."
                )

    def map(
        self,
        examples: Iterable[Example],
        compute: Callable[[dict[str, Tensor], Batch], Iterable[T]],
    ) -> Iterator[T]:
        def run(examples: list[Example], _: list[int]) -> Iterable[T]:
            batch = collate(examples).to(self.encoder.device)
            return compute(self.encoder.read(batch), batch)

        return self.in_batches(examples, run, inference_batch_tokens(self.encoder.device))

    def map_words(
        self, sentences: Iterable[Sequence[str]], compute: Callable[[Tensor], Tensor]
    ) -> Iterator[Tensor]:
        def per_window(hidden: dict[str, Tensor], batch: Batch) -> Iterable[Tensor]:
            counts = batch.layout.rows[batch.at["words"]].bincount(
                minlength=len(batch.layout.lengths)
            )
            return compute(hidden["words"]).cpu().split(counts.tolist())

        for group in _groups(sentences):
            rows = torch.cat(list(self.map(self._word_windows(group), per_window)))
            yield from rows.split([len(words) for words in group])

    def _word_windows(self, sentences: list[Sequence[str]]) -> Iterator[Example]:
        (ids, starts, lengths), _ = self.tokenizer.encode_words(sentences)
        room, first = self.seq_length - 2, len(self.tokenizer.template.start)
        for text in itertools.starmap(range, itertools.pairwise([0, *lengths.cumsum().tolist()])):
            for part in range(window_count(text, room)):
                span = window(text, room, part)
                at = np.flatnonzero(starts[span.start : span.stop]) + first
                example = Example.framed(self.tokenizer, ids[span.start : span.stop])
                yield example.predict("words", at, at)

    def in_batches(
        self,
        examples: Iterable[Example],
        compute: Callable[[list[Example], list[int]], Iterable[T]],
        most_tokens: int = sys.maxsize,
    ) -> Iterator[T]:
        numbered = enumerate(examples)
        while pool := dict(itertools.islice(numbered, self.batch_size * BATCHES_SORTED_TOGETHER)):
            batches: list[list[int]] = []
            for number in sorted(pool, key=lambda number: len(pool[number].tokens)):
                fitting = min(self.batch_size, most_tokens // len(pool[number].tokens))
                if not batches or len(batches[-1]) >= fitting:
                    batches.append([])
                batches[-1].append(number)
            results: dict[int, T] = {}
            with self.inference_mode():
                for numbers in batches:
                    computed = compute([pool[number] for number in numbers], numbers)
                    results.update(zip(numbers, computed, strict=True))
            yield from (results[number] for number in pool)


def _groups(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, TOKENIZED_TOGETHER)), [])
