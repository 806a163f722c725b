"""The layouts whose records are the rows of a table."""

import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from uer.corpus.conll import is_conll
from uer.corpus.labels import SPELLED_LIST, Classes, ClassOptions, LabelOptions
from uer.corpus.reader import TEXT_NAMES, CorpusReader, Line
from uer.corpus.sources import Source
from uer.corpus.tables import column_name
from uer.errors import UerError
from uer.registry import register_reader
from uer.settings import option

TEXT_B_NAMES = ("text_b", "sentence2")
WORDS_NAMES = ("tokens", "words")
# Columns that hold half of a pair, though their names do not say which half.
PAIR_NAMES = {
    *TEXT_NAMES, "question", "query", "answer", "premise", "hypothesis", "passage", "context",
    "claim", "evidence", "prompt", "response", "text2", "text_2", "sentence_2", "sentence_b",
}  # fmt: skip
LARGEST_NUMBER = float(np.finfo(np.float32).max)


@dataclass
class ScoredOptions(LabelOptions):
    text_b_field: str | None = option(
        None, "the column that holds a pair's second text", names="column"
    )
    drop_labels: list[str] = option([], "leave out the rows that have these labels")


@dataclass
class LabelledOptions(ClassOptions, ScoredOptions):
    pass


@register_reader("labelled")
class LabelledReader(CorpusReader):
    Options: ClassVar[type] = LabelledOptions

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.classes = Classes(options)

    def label(self, cell: str, source: Source) -> str | float | None:
        """None if the row is left out."""
        # In the Parquet that the `datasets` library writes, -1 means no label.
        if cell in self.options.drop_labels or (cell == "-1" and source.class_names.get("label")):
            return _dropped(cell, source)
        if (label := self.classes.named(cell, source)) is None:
            return None
        if label in self.options.drop_labels:
            return _dropped(label, source)
        self.classes.admit(label, source, "--drop_labels")
        return label

    def read(self, source: Source) -> Iterator[Line]:
        rows = source.rows(
            label=self.field("label_field", ("label",)),
            text=self.field("text_field", TEXT_NAMES),
            text_b=self.field("text_b_field", TEXT_B_NAMES, optional=True),
        )
        seen: collections.Counter[str] = collections.Counter()
        first_line = 0
        for row in rows:
            if not first_line and "text_b" not in row and not self.options.text_field:
                _refuse_half_a_pair(source)
            first_line, cell = first_line or source.line, row["label"]
            if "\n" in cell or (cell[0] == "[" and SPELLED_LIST.fullmatch(cell)):
                source.reject(f"a row takes one label, not the list {cell.splitlines()[:5]}")
            elif (label := self.label(cell, source)) is not None:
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


def _dropped(label: str, source: Source) -> Any:
    source.leave_out(f"rows labelled {label}")


def _refuse_half_a_pair(source: Source) -> None:
    for column in source.columns_left if len(source.columns) < 3 else ():
        if column_name(column) in PAIR_NAMES:
            raise UerError(
                f"{source.name}: the column {column!r} would be left out. Read pairs with "
                f"--text_b_field {column}, or name the only text with --text_field."
            )


@register_reader("scored")
class ScoredReader(LabelledReader):
    """The labelled layout, with a number as the label."""

    Options = ScoredOptions

    def label(self, cell: str, source: Source) -> float | None:
        if (plain := re.sub(r"\.0*$", "", cell)) in self.options.drop_labels or (
            cell in self.options.drop_labels
        ):
            return _dropped(plain, source)
        problem = "is not a number such as 3 or 0.25"
        if re.fullmatch(r"[+-]?[\d.]+,\d+", cell):
            problem += "; write a decimal point, and no comma"
        elif not source.has_header:
            problem += "; it comes first, unless --label_field gives its column's name or number"
        with contextlib.suppress(ValueError):
            if abs(number := float(cell)) <= LARGEST_NUMBER:
                return number
            problem = "is not a finite number that 32 bits can hold"
        source.reject(f"the label {cell[:40]!r} {problem}")
        return None


@dataclass
class TaggedOptions(ClassOptions):
    sentence_field: str | None = option(
        None, "in a table with a row for each word, the column that tells its sentence"
    )


@register_reader("tagged")
class TaggedReader(CorpusReader):
    """Spaced words, and a spaced tag for each. In JSON, either may be a list."""

    Options = TaggedOptions

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.classes = Classes(options)

    def read(self, source: Source) -> Iterator[Line]:
        may_be_conll = source.is_guessed and source.format in ("text", "tsv")
        if may_be_conll and not self.options.sentence_field and is_conll(source.head):
            source.format = "conll"
        count = longest = 0
        for words, cells in self._sentences(source):
            if (tags := self._tags(cells, source)) is not None:
                count, longest = count + 1, max(longest, len(words))
                yield Line(" ".join(words), tags={"tag": tags}, words=words)
        if count > 2 and longest == 1 and source.format != "conll":
            raise UerError(
                f"{source.name} has one word in each row. If a column tells each word's sentence, "
                "name it with --sentence_field; if blank lines do, set --corpus_format conll."
            )

    def _tags(self, cells: list[str], source: Source) -> list[str] | None:
        tags = []
        for cell in map(str.strip, cells):
            if not cell:
                source.reject("a tag is empty")
            if not cell or (tag := self.classes.named(cell, source)) is None:
                return None
            self.classes.admit(tag, source)
            tags.append(tag)
        return tags

    def _sentences(self, source: Source) -> Iterator[tuple[list[str], list[str]]]:
        text = self.field("text_field", (*WORDS_NAMES, "token", "word", *TEXT_NAMES))
        label = self.field("label_field", ("label", "labels", "tags", "ner_tags", "tag"))
        if self.options.sentence_field:
            sentence = self.field("sentence_field", (), optional=True)
            yield from _gathered(source.rows(text=text, label=label, sentence=sentence))
            return
        text, label = (dataclasses.replace(field, listed=True) for field in (text, label))
        for row in source.rows(text=text, label=label):
            if isinstance(row["label"], str) and SPELLED_LIST.fullmatch(row["label"]):
                source.reject("the tags are a list spelled as text; save JSON Lines or Parquet")
            else:
                yield _items(row["text"]), _items(row["label"])


def _items(cell: str | list[str]) -> list[str]:
    return cell.split() if isinstance(cell, str) else cell


def _gathered(rows: Iterator[dict[str, str]]) -> Iterator[tuple[list[str], list[str]]]:
    """A row that names no sentence belongs to the one above."""
    filled = itertools.accumulate(rows, lambda above, row: above | row)
    for _, group in itertools.groupby(filled, lambda row: row.get("sentence")):
        words = list(group)
        yield [word["text"] for word in words], [word["label"] for word in words]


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
