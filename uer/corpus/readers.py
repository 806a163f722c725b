"""The corpus layouts: each reader turns a file into records of lines."""

import collections
import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from uer.corpus.sources import Source
from uer.corpus.tables import Field
from uer.errors import UerError
from uer.registry import register_reader
from uer.settings import NoOptions, option

TEXT_NAMES = ("text", "text_a", "sentence", "sentence1", "content")
ABBREVIATIONS = {"mr", "mrs", "ms", "dr", "prof", "st", "no", "vs", "e.g", "i.e", "fig", "jr", "sr"}
SENTENCE_END = re.compile(r"""[。！？]+[”’」』）"]*|(?<![.!?])[.!?]++["'”’)\]]*+(?=\s)""")


class Line(NamedTuple):
    """One text of a record. A record is a document, or one row of a table."""

    text: str
    starts_record: bool = True
    labels: Mapping[str, str | float] | None = None
    """Values for the whole record, given on its first line."""
    tags: Mapping[str, Sequence[str]] | None = None
    """For each column, one value per whitespace-separated word."""
    is_target: bool = False
    """Whether the text is in the target language, which may have its own vocabulary."""


class CorpusReader:
    Options: ClassVar[type] = NoOptions

    def __init__(self, options: Any) -> None:
        self.options = options

    def read(self, source: Source) -> Iterator[Line]:
        """Use `source.lines()` or `source.rows()`, and `source.reject()` for a bad record."""
        raise NotImplementedError

    def field(self, flag: str, usual: tuple[str, ...], optional: bool = False) -> Field:
        """A column whose name the option `flag` may replace."""
        typed = getattr(self.options, flag)
        return Field(usual, optional, flag, typed)


@dataclass
class TextFieldOptions:
    text_field: str | None = option(
        None, "the column or JSON field that holds the text", names="column"
    )


@dataclass
class DocumentsOptions(TextFieldOptions):
    split_sentences: bool = option(
        False, "cut lines into sentences; in a text file, each line is then a document"
    )


@register_reader("documents")
class DocumentsReader(CorpusReader):
    """A blank line ends a document in a text file; in a table, each record is one document."""

    Options = DocumentsOptions

    def read(self, source: Source) -> Iterator[Line]:
        if source.format != "text":
            for row in source.rows(text=self.field("text_field", TEXT_NAMES)):
                yield from self._document(re.split("\r\n?|\n", row["text"]))
        elif self.options.text_field:
            raise UerError(
                f"--text_field needs a table or JSON Lines, but {source.name} is read as text. "
                "Set --corpus_format."
            )
        elif self.options.split_sentences:
            for line in source.lines():
                yield from self._document([line])
        else:
            starts = True
            for line in source.lines():
                if text := line.strip():
                    yield Line(text, starts)
                starts = not text

    def _document(self, lines: Iterable[str]) -> Iterator[Line]:
        if self.options.split_sentences:
            lines = (sentence for line in lines for sentence in split_sentences(line))
        for index, text in enumerate(filter(None, map(str.strip, lines))):
            yield Line(text, index == 0)


def split_sentences(text: str) -> Iterator[str]:
    """Cuts after closing punctuation, but not after an initial or a common abbreviation."""
    start = 0
    for end in SENTENCE_END.finditer(text):
        if end[0][0] in ".!?":
            word = text[max(end.start() - 8, 0) : end.start()].rpartition(" ")[2].lstrip("(\"'")
            is_initial = word.rpartition(".")[2].isupper() and len(word.rpartition(".")[2]) == 1
            if end[0] == "." and (is_initial or word.lower() in ABBREVIATIONS):
                continue
            if text[:1].isupper() and text[end.end() : end.end() + 4].lstrip()[:1].islower():
                continue
        yield text[start : end.end()]
        start = end.end()
    yield text[start:]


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
