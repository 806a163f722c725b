"""The documents layout: running text, in lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from uer.corpus.reader import TEXT_NAMES, CorpusReader, Line, TextFieldOptions
from uer.corpus.sources import Source
from uer.errors import UerError
from uer.registry import register_reader
from uer.settings import option

ABBREVIATIONS = {"mr", "mrs", "ms", "dr", "prof", "st", "no", "vs", "e.g", "i.e", "fig", "jr", "sr"}
SENTENCE_END = re.compile(r"""[。！？]+[”’」』）"]*|(?<![.!?])[.!?]++["'”’)\]]*+(?=\s)""")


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
        if source.format == "text":
            source.require_prose()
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
