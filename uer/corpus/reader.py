"""What a corpus reader is, and the lines that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from uer.corpus.sources import Source
from uer.corpus.tables import Field
from uer.settings import NoOptions, option

TEXT_NAMES = ("text", "text_a", "sentence", "sentence1", "content")


class Line(NamedTuple):
    """One text of a record. A record is a document, or one row of a table."""

    text: str
    starts_record: bool = True
    labels: Mapping[str, str | float] | None = None
    """Values for the whole record, given on its first line."""
    tags: Mapping[str, Sequence[str]] | None = None
    """For each column, one value for each word."""
    is_target: bool = False
    """Whether the text is in the target language, which may have its own vocabulary."""
    words: Sequence[str] | None = None
    """The words that the tags belong to, where whitespace does not tell them apart."""

    def tagged_words(self) -> Sequence[str]:
        return self.text.split() if self.words is None else self.words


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
