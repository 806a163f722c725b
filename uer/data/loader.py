"""The base DataLoader: from a dataset's records to examples."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from uer.data.batch import Visibility
from uer.data.dataset import Dataset
from uer.data.example import NO_ORIGIN, Example
from uer.data.masking import Masker, MaskingOptions
from uer.data.ranges import Ranges
from uer.data.windows import LengthOptions, PackedRows, Texts, Windows
from uer.errors import UerError
from uer.settings import option


@dataclass
class SequenceOptions(LengthOptions):
    """Sequences"""

    seq_length: int = option(
        128, "the most tokens in a sequence, special ones included", minimum=5, maximum=2**22
    )


@dataclass
class TextOptions:
    full_sentences: bool = option(False, "join each document's lines before cutting windows")
    packing: bool = option(False, "fill every row, across documents, with a [SEP] between them")


@dataclass(frozen=True)
class LoaderContext:
    dataset: Dataset
    sequences: SequenceOptions
    visibility: Visibility = "full"
    training: bool = True
    position_limit: int | None = None
    attends: bool = True
    """Whether the encoder has attention, with which any one position can sum up a sequence."""


def summary_position(visibility: Visibility, attends: bool) -> int | str:
    return "mean" if not attends else -1 if visibility == "causal" else 0


def require_positions(flag: str, length: int, limit: int | None) -> None:
    if limit and length > limit:
        raise UerError(
            f"--{flag} {length} is beyond the model's table of {limit} positions. "
            "Shorten it, or raise --max_seq_length for a new model."
        )


class DataLoader:
    """Builds example `index` from the dataset and `rng` alone, in two stages.

    `example` chooses the text and `annotate` labels or corrupts it. Targets that are combined
    share one `example`, and each adds its own `annotate`.
    """

    layouts: ClassVar[tuple[str, ...]] = ("documents",)
    """The corpus layouts that the loader reads. Preprocessing for its target uses the first."""
    owns_tokens: ClassVar[bool] = False
    """Whether `annotate` changes the tokens or needs them unchanged. Two such cannot combine."""

    def __init__(self, context: LoaderContext, options: Any) -> None:
        self.context, self.options = context, options
        self.dataset = context.dataset
        self.tokenizer = context.dataset.schema.tokenizer
        self.seq_length = context.sequences.seq_length
        self.training = context.training
        self.progress = 1.0
        """How much of the run is done, from 0 to 1. Held-out data always sees 1."""
        self.summary_position = summary_position(context.visibility, context.attends)
        """The `at` for a term that reads one state for the whole sequence."""

    @classmethod
    def added_tokens(cls, options: Any) -> list[str]:
        """Special tokens that the model needs beyond the dataset's vocabulary."""
        return []

    @classmethod
    def sample_corpus(cls) -> Iterable[Any] | None:
        """A few records for `check-target`, if no bundled sample has the loader's layout."""
        return None

    def __len__(self) -> int:
        return len(self.rows)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        """By default `[CLS] text [SEP]`, the text being a line or a window of a long one."""
        spans, opens, closes = self.rows[index]
        example = self.frame(*spans)
        example.segments = None
        if not opens:
            example.before = self.dataset.tokens.item(spans[0].start - 1)
        if not closes:
            example.after = self.dataset.tokens.item(spans[-1].stop)
        return example

    def annotate(self, example: Example, rng: np.random.Generator) -> None:
        """Changes the example in place."""

    def check(self) -> None:
        """Raises UerError, before training starts, if the dataset cannot serve the target."""

    def notes(self) -> list[str]:
        """Lines for the plan: anything that is left out or cut."""
        left_out = self.texts.left_out
        noun = "records" if self.texts.whole_records else "lines"
        return [f"{left_out:,} {noun} are empty or outside the length filters"] if left_out else []

    def require_positions(self, flag: str, length: int) -> None:
        """Refuses a length, given as `flag`, that the model has too few positions for."""
        require_positions(flag, length, self.context.position_limit)

    def frame(self, *spans: range) -> Example:
        """`[CLS] first [SEP]`, and `second [SEP]` if there is a second stretch of tokens."""
        tokens = self.dataset.tokens
        example = Example.framed(self.tokenizer, *(tokens[s.start : s.stop] for s in spans))
        example.origin = origin = np.empty(len(example.tokens), np.int64)
        origin[0], start = NO_ORIGIN, 1
        for span in spans:
            origin[start : start + len(span)] = np.arange(span.start, span.stop)
            start += len(span) + 1
            origin[start - 1] = NO_ORIGIN
        return example

    def predict_text(self, example: Example, term: str, ids: Any, ends: bool = True) -> Example:
        """Has a decoder write `ids` and then, if the text `ends` there, `[SEP]`."""
        written = Example.framed(self.dataset.schema.target_tokenizer, ids).tokens
        written = written if ends else written[:-1]
        example.decoder_tokens = written[:-1]
        return example.predict(term, written[1:])

    @property
    def whole_records(self) -> bool:
        """Whether a text is a whole record, and not one line."""
        options = self._text_options
        return (options.full_sentences or options.packing) and self.dataset.joins_lines

    @property
    def _text_options(self) -> TextOptions:
        return self.options if isinstance(self.options, TextOptions) else TextOptions()

    @functools.cached_property
    def masker(self) -> Masker:
        """It follows the target's options, if those inherit MaskingOptions."""
        return Masker(
            self.dataset, self.options if isinstance(self.options, MaskingOptions) else None
        )

    @functools.cached_property
    def texts(self) -> Texts:
        return Texts(self.dataset, self.context.sequences, self.whole_records)

    @functools.cached_property
    def rows(self) -> Windows | PackedRows:
        if self.dataset.schema.own_target_tokenizer:
            raise UerError(f"{self.dataset.name} mixes two vocabularies, which only s2s can read.")
        cut = PackedRows if self._text_options.packing else Windows
        return cut(self.texts, self.seq_length - 2)


class RecordDataLoader(DataLoader):
    """One example for each record. `self.records[index]` is its number in the dataset."""

    whole_records = True

    @property
    def records(self) -> Ranges:
        return self.texts.units

    def text_lengths(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Block by block, the length of each record's first text, and of the rest of it."""
        for records in self.records.blocks():
            starts, stops = self.texts.bounds(records)
            middles = self.dataset.line_offsets[self.dataset.record_offsets[records] + 1]
            yield middles - starts, stops - middles

    def __len__(self) -> int:
        return len(self.records)
