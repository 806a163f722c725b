"""The layouts whose records are the rows of a table."""

import collections
import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from uer.corpus.reader import TEXT_NAMES, CorpusReader, Line, TextFieldOptions
from uer.corpus.sources import Source
from uer.corpus.tables import Field
from uer.errors import UerError
from uer.registry import register_reader
from uer.settings import option


@dataclass
class LabelledOptions(TextFieldOptions):
    text_b_field: str | None = option(
        None, "the column that holds a pair's second text", names="column"
    )
    label_field: str | None = option(None, "the column that holds the label", names="column")


@register_reader("labelled")
class LabelledReader(CorpusReader):
    Options = LabelledOptions

    def text_b_field(self) -> Field:
        return self.field("text_b_field", ("text_b", "sentence2"), optional=True)

    def label(self, cell: str, source: Source) -> str | float | None:
        return cell

    def read(self, source: Source) -> Iterator[Line]:
        rows = source.rows(
            label=self.field("label_field", ("label",)),
            text=self.field("text_field", TEXT_NAMES),
            text_b=self.text_b_field(),
        )
        seen: collections.Counter[str] = collections.Counter()
        first_line = 0
        for row in rows:
            first_line = first_line or source.line
            if (label := self.label(row["label"], source)) is None:
                continue
            if isinstance(label, str):
                seen[label] += 1
            yield Line(row["text"], labels={"label": label})
            if "text_b" in row:
                yield Line(row["text_b"], starts_record=False)
        # A header of unknown names would otherwise pass for a class with one member.
        lone = [label for label, count in seen.items() if count == 1]
        if not source.has_header and len(seen) > 2 and lone == list(seen)[:1]:
            raise UerError(
                f"{source.name}, line {first_line}: the label {lone[0]!r} occurs nowhere else, so "
                "this looks like a header. Name its columns with --label_field and --text_field; "
                "if it is data, add a header row."
            )


@register_reader("scored")
class ScoredReader(LabelledReader):
    """The labelled layout, with a number as the label."""

    def label(self, cell: str, source: Source) -> float | None:
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(cell)):
                return number
        source.reject(f"the label {cell[:40]!r} is not a number such as 3 or 0.25")
        return None


@dataclass
class TaggedOptions(TextFieldOptions):
    label_field: str | None = option(None, "the column that holds the label", names="column")


@register_reader("tagged")
class TaggedReader(CorpusReader):
    """Spaced words, and a spaced tag for each. In JSON, either may be a list."""

    Options = TaggedOptions

    def read(self, source: Source) -> Iterator[Line]:
        for row in source.rows(
            text=self.field("text_field", (*TEXT_NAMES, "tokens", "words")),
            label=self.field("label_field", ("label", "labels", "tags", "ner_tags")),
        ):
            yield Line(row["text"], tags={"tag": row["label"].split()})


@dataclass
class ParallelOptions:
    source_field: str | None = option(None, "the column that holds the source text", names="column")
    target_field: str | None = option(None, "the column that holds the target text", names="column")


@register_reader("parallel")
class ParallelReader(CorpusReader):
    Options = ParallelOptions

    def read(self, source: Source) -> Iterator[Line]:
        for row in source.rows(
            source=self.field("source_field", ("source", "src", "text_a", "text")),
            target=self.field("target_field", ("target", "tgt", "label")),
        ):
            yield Line(row["source"])
            yield Line(row["target"], starts_record=False, is_target=True)
