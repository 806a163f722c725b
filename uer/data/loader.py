"""The base DataLoader: from a dataset's records to examples."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from uer.data.batch import Visibility
from uer.data.dataset import Dataset
from uer.data.example import NO_ORIGIN, Example, fitted_lengths
from uer.data.masking import Masker, MaskingOptions
from uer.data.ranges import Ranges
from uer.data.windows import LengthOptions, PackedRows, Texts, Windows
from uer.errors import UerError
from uer.settings import option
from uer.text.template import Template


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


@dataclass
class FramingVersion:
    """Stored with each run, and no flag. None is release 0.1.0's: BERT's template for every
    tokenizer, and the first position as the summary under a prefix mask."""

    framing_version: int | None = option(2, "how texts become sequences", minimum=2, maximum=2)


@dataclass(frozen=True)
class LoaderContext:
    dataset: Dataset
    sequences: SequenceOptions
    visibility: Visibility = "full"
    training: bool = True
    position_limit: int | None = None
    attends: bool = True
    """Whether the encoder has attention, with which any one position can sum up a sequence."""
    framing_version: int | None = FramingVersion.framing_version


def summary_position(
    visibility: Visibility, attends: bool, framing_version: int | None
) -> int | str:
    """One that sees the whole input. Under a prefix mask, the first sees only the first text."""
    is_last = visibility == "causal" or (visibility == "prefix" and framing_version)
    return "mean" if not attends else -1 if is_last else 0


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
        self.summary_position = summary_position(
            context.visibility, context.attends, context.framing_version
        )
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
        own, plain = self.tokenizer.template, self.tokenizer.plain_template
        # Where the template has no markers, a cut still needs a place for the token beyond it, and
        # training needs an end, or the model would never learn to stop.
        start = own.start or (() if opens or self.context.visibility == "full" else plain.start)
        end = own.end or (plain.end if self.training or not closes else ())
        example = self._framed(spans, Template(start, plain.between, end))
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

    def room(self, texts: int) -> int:
        """How many tokens of text fit a sequence of one text, or of two."""
        return self.seq_length - self.tokenizer.template.markers(texts)

    def frame(self, *spans: range) -> Example:
        """One stretch of tokens or two in the model's template, such as `[CLS] first [SEP]`."""
        lengths = [len(span) for span in spans]
        # A pair that leaves room for BERT's three markers also fits a template that has more.
        if len(spans) == 2 and self.room(2) < sum(lengths) <= self.seq_length - 3:
            first, second = fitted_lengths(lengths, self.room(2))
            spans = spans[0][:first], spans[1][:second]
        return self._framed(spans, self.tokenizer.template)

    def _framed(self, spans: Sequence[range], template: Template) -> Example:
        texts = (self.dataset.tokens[span.start : span.stop] for span in spans)
        example = Example.framed(self.tokenizer, *texts, template=template)
        example.origin, start = np.full(len(example.tokens), NO_ORIGIN), len(template.start)
        for span in spans:
            example.origin[start : start + len(span)] = np.arange(span.start, span.stop)
            start += len(span) + len(template.between)
        return example

    def predict_text(self, example: Example, term: str, ids: Any, ends: bool = True) -> Example:
        """Has a decoder write `ids` and then, if the text `ends` there, `[SEP]`."""
        tokenizer = self.dataset.schema.target_tokenizer
        template = tokenizer.plain_template._replace(start=tokenizer.decoding.start)
        written = Example.framed(tokenizer, ids, template=template).tokens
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
