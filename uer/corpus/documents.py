"""The documents layout: running text, in lines."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from uer.corpus.reader import TEXT_NAMES, CorpusReader, Line, TextFieldOptions
from uer.corpus.sources import Source
from uer.errors import UerError
from uer.registry import register_reader
from uer.settings import option

LINE = re.compile(r"[^\r\n]+|[\r\n]+")
MOST_BLANK_CHARACTERS = 2**16
ABBREVIATIONS = {"mr", "mrs", "ms", "dr", "prof", "st", "no", "vs", "e.g", "i.e", "fig", "jr", "sr"}
SENTENCE_END = re.compile(r"""[。！？]+[”’」』）"]*|(?<![.!?])[.!?]++["'”’)\]]*+(?=\s)""")


@dataclass
class DocumentsOptions(TextFieldOptions):
    split_sentences: bool = option(
        False, "cut lines into sentences; in a text file, each line is then a document"
    )
    document_separator: str | None = option(
        None, "text such as <|endoftext|> that ends a document, which blank lines then do not"
    )

    def __post_init__(self) -> None:
        separator = self.document_separator
        if separator is not None and (not separator.strip() or "\n" in separator):
            raise UerError("--document_separator must be visible text within one line.")


@register_reader("documents")
class DocumentsReader(CorpusReader):
    """A blank line ends a document in a text file; in a table, each record is one document."""

    Options = DocumentsOptions

    def read(self, source: Source) -> Iterator[Line]:
        return (Line(text.strip(), starts) for text, starts in self.spaced_lines(source))

    def spaced_lines(self, source: Source) -> Iterator[tuple[str, bool]]:
        """Lines that spell their document when joined, and whether each starts one."""
        if source.format != "text":
            return self._of_records(source)
        if self.options.text_field:
            raise UerError(
                f"--text_field needs a table or JSON Lines, but {source.name} is read as text. "
                "Set --corpus_format."
            )
        source.require_prose()
        return self._of_text(source)

    def _of_records(self, source: Source) -> Iterator[tuple[str, bool]]:
        field = replace(self.field("text_field", TEXT_NAMES), verbatim=True)
        separator = self.options.document_separator
        for row in source.rows(text=field):
            for document in row["text"].split(separator) if separator else [row["text"]]:
                text = document.lstrip()
                yield from self._cut(document.removesuffix(text), text, starts=True)

    def _of_text(self, source: Source) -> Iterator[tuple[str, bool]]:
        """Neither the blank lines around a document nor its last line break are part of it."""
        separator, splits = self.options.document_separator, self.options.split_sentences
        gap = ""  # The whitespace since the document's last line; empty between documents.
        for line in source.lines():
            line = line.removesuffix("\n")
            for index, part in enumerate(line.split(separator) if separator else (line,)):
                gap = "" if index else gap
                if not part or part.isspace():
                    gap = f"{gap}{part}\n" if gap and separator else ""
                    if len(gap) > MOST_BLANK_CHARACTERS:
                        source.reject(f"over {MOST_BLANK_CHARACTERS:,} characters of blank lines")
                        gap = ""
                elif splits:
                    yield from self._cut(gap, part, starts=not gap)
                    gap = "\n" if separator else ""
                else:
                    yield gap + part, not gap
                    gap = "\n"

    def _cut(self, margin: str, text: str, starts: bool) -> Iterator[tuple[str, bool]]:
        """Whitespace goes with the line after it, or at the end with the last."""
        lines = (line[0] for line in LINE.finditer(text))
        if self.options.split_sentences:
            lines = (sentence for line in lines for sentence in split_sentences(line))
        held, gap = "", [margin]
        for line in lines:
            gap.append(line)
            if line and not line.isspace():
                if held:
                    yield held, starts
                    starts = False
                held, gap = "".join(gap), []
        if held:
            yield held + "".join(gap), starts


class SpacedReader(CorpusReader):
    """The lines of documents, with their whitespace."""

    def read(self, source: Source) -> Iterator[Line]:
        return itertools.starmap(Line, DocumentsReader(self.options).spaced_lines(source))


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
