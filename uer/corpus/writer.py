"""Gathers encoded chunks into a dataset's content, on disk, in bounded memory."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from uer.corpus.files import Corpus
from uer.corpus.passages import Passage
from uer.corpus.reader import CorpusReader, Line
from uer.corpus.sources import Source
from uer.corpus.tokenizing import Chunk
from uer.data.ranges import BLOCK
from uer.data.schema import Schema
from uer.errors import UerError


class Spool:
    """A growing array in a nameless file, which goes with the process however that ends."""

    def __init__(self, folder: Path, dtype: DTypeLike) -> None:
        self.folder, self.dtype, self.length = folder, np.dtype(dtype), 0
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, values: Any) -> None:
        array = np.ascontiguousarray(values, self.dtype)
        self.file.write(array.data)
        self.length += len(array)

    def finish(self) -> np.ndarray:
        with self.file:
            self.file.flush()
            if not self.length:
                return np.empty(0, self.dtype)
            return np.memmap(self.file, self.dtype, "r+", shape=self.length)

    def converted(self, dtype: DTypeLike, table: np.ndarray | None = None) -> np.ndarray:
        """The array in another type, its values first looked up in `table` if there is one."""
        values, result = self.finish(), Spool(self.folder, dtype)
        for start in range(0, len(values), BLOCK):
            block = values[start : start + BLOCK]
            result.append(block if table is None else table[block])
        return result.finish()


class Column:
    """Strings stored as ids, which follow the strings' sorted order once all are known."""

    def __init__(self, folder: Path) -> None:
        self.spool = Spool(folder, np.int32)
        self.ids: dict[str, int] = {}
        self.first_seen: dict[str, str] = {}

    def notice(self, values: Iterable[str], source: Source) -> None:
        for value in values:
            if value not in self.ids:
                self.ids[value] = len(self.ids)
                self.first_seen[value] = f"{Path(source.name).name}, line {source.line}"

    def stored(self, values: list[str]) -> list[int]:
        return [self.ids[value] for value in values]

    def finish(self) -> np.ndarray:
        table = np.argsort([self.ids[name] for name in sorted(self.ids)])
        return self.spool.converted(np.uint8 if len(table) <= 2**8 else np.int32, table)


class NumberColumn:
    def __init__(self, folder: Path) -> None:
        self.spool = Spool(folder, np.float32)

    def notice(self, values: Iterable[float], source: Source) -> None: ...

    def stored(self, values: list[float]) -> list[float]:
        return values

    def finish(self) -> np.ndarray:
        return self.spool.finish()


class TextColumn:
    """Strings as they were written, end to end in UTF-8."""

    def __init__(self, folder: Path) -> None:
        self.text, self.offsets = Spool(folder, np.uint8), Spool(folder, np.int64)
        self.offsets.append([0])

    def __len__(self) -> int:
        return self.offsets.length - 1

    def append(self, texts: list[str]) -> None:
        encoded = [text.encode() for text in texts]
        self.offsets.append(self.text.length + np.cumsum([*map(len, encoded)]))
        self.text.append(np.frombuffer(b"".join(encoded), np.uint8))

    def finish(self) -> dict[str, np.ndarray]:
        return {"text": self.text.finish(), "offsets": self.offsets.finish()}


class DatasetWriter:
    def __init__(self, folder: Path, schema: Schema, keeps_texts_apart: bool = False) -> None:
        self.folder, self.schema, self.keeps_texts_apart = folder, schema, keeps_texts_apart
        largest = max(len(schema.tokenizer), len(schema.target_tokenizer))
        self.tokens = Spool(folder, np.uint16 if largest <= 2**16 else np.int32)
        self.word_starts = Spool(folder, np.uint8)
        self.line_offsets = Spool(folder, np.int64)
        self.record_offsets = Spool(folder, np.int64)
        self.labels: dict[str, Any] = {}
        self.tags: dict[str, Column] = {}
        self.references = TextColumn(folder)
        self.unknown = self.empty_lines = 0
        self._loose_bits = np.empty(0, bool)

    def read(self, corpus: Corpus, reader: CorpusReader) -> Iterator[Line]:
        """The corpus's lines, their columns checked while the file and line are still known."""
        is_first = True
        for source in corpus:
            for line in reader.read(source):
                if is_first:
                    self.labels = {
                        name: (Column if isinstance(value, str) else NumberColumn)(self.folder)
                        for name, value in (line.labels or {}).items()
                    }
                    self.tags = {name: Column(self.folder) for name in line.tags or ()}
                    line = line._replace(starts_record=True)
                has_columns = self.labels or self.tags or line.labels or line.tags
                if not has_columns or self._admit(line, source):
                    is_first = False
                    yield line

    def _admit(self, line: Line, source: Source) -> bool:
        labels, tags = line.labels or {}, line.tags or {}
        if tags.keys() != self.tags.keys() or (
            line.starts_record and labels.keys() != self.labels.keys()
        ):
            raise UerError(
                f"{source.name}, line {source.line}: the reader must give the same labels for "
                "every record, and the same tags for every line."
            )
        for values in tags.values():
            if len(values) != (words := len(line.tagged_words())):
                source.reject(f"{len(values)} tags for {words} words")
                return False
        for name, values in tags.items():
            self.tags[name].notice(values, source)
        for name in labels if line.starts_record else ():
            self.labels[name].notice([labels[name]], source)
        return True

    def add(self, lines: list[Line], chunk: Chunk) -> None:
        ids, word_starts, lengths = chunk.encoded
        starts = np.flatnonzero([line.starts_record for line in lines])
        self.record_offsets.append(self.line_offsets.length + starts)
        self.line_offsets.append(self.tokens.length + lengths.cumsum() - lengths)
        self._add_tokens(ids, word_starts)
        self.references.append([line.text for line in lines if line.is_target])
        self.unknown += chunk.unknown
        lengths = chunk.alone.lengths if chunk.alone else lengths
        self.empty_lines += int(np.count_nonzero(lengths == 0))
        for name, column in self.labels.items():
            column.spool.append(column.stored([(lines[at].labels or {})[name] for at in starts]))
        for name, column in self.tags.items():
            per_word = column.stored([tag for line in lines for tag in (line.tags or {})[name]])
            column.spool.append(np.repeat(per_word, chunk.word_lengths))

    def _add_tokens(self, ids: np.ndarray, word_starts: np.ndarray) -> None:
        self.tokens.append(ids)
        bits = np.concatenate([self._loose_bits, word_starts])
        whole = len(bits) // 8 * 8
        self.word_starts.append(np.packbits(bits[:whole], bitorder="little"))
        self._loose_bits = bits[whole:]

    def _finish_lines(self) -> dict[str, Spool]:
        self.line_offsets.append([self.tokens.length])
        return {"line_offsets": self.line_offsets}

    def finish(self, layout: str, left_out: dict[str, int]) -> dict[str, Any]:
        if self.empty_lines:
            left_out = left_out | {"lines that gave no token": self.empty_lines}
        summary: dict[str, Any] = {
            "records": self.record_offsets.length,
            "lines": self.line_offsets.length,
            "tokens": self.tokens.length,
            "unknown_rate": self.unknown / max(self.tokens.length, 1),
            "left_out": dict(left_out),
        }
        self.record_offsets.append([self.line_offsets.length])
        indices = self._finish_lines() | {"record_offsets": self.record_offsets}
        self.word_starts.append(np.packbits(self._loose_bits, bitorder="little"))
        small = max(self.tokens.length, self.line_offsets.length) < 2**31
        arrays = {"tokens": self.tokens.finish(), "word_starts": self.word_starts.finish()}
        arrays |= {
            n: each.converted(np.int32 if small else np.int64) for n, each in indices.items()
        }
        labels = {name: column.finish() for name, column in self.labels.items()}
        tags = {name: column.finish() for name, column in self.tags.items()}
        columns = {n: c for n, c in (self.labels | self.tags).items() if isinstance(c, Column)}
        names = {name: sorted(column.ids) for name, column in columns.items()}
        meaning = self.schema.state() | {"names": names, "layout": layout}
        if self.keeps_texts_apart and summary["lines"] > summary["records"]:
            meaning["joins_lines"] = False
        digest = hashlib.sha256(json.dumps(meaning, sort_keys=True).encode())
        for array in (*arrays.values(), *labels.values(), *tags.values()):
            digest.update(array.data)
        # They decide no example, and so stay out of the fingerprint.
        if len(self.references) == summary["records"]:
            meaning["references"] = _tensors(self.references.finish())
        return meaning | _tensors(arrays) | {
            "labels": _tensors(labels),
            "tags": _tensors(tags),
            "first_seen": {c: [columns[c].first_seen[name] for name in names[c]] for c in columns},
            "summary": summary,
            "fingerprint": digest.hexdigest(),
            "defaults": {},
        }  # fmt: skip


class PassageWriter(DatasetWriter):
    """Whole documents come first in the tokens. Lines that differ when alone follow, as copies."""

    def __init__(self, folder: Path, schema: Schema) -> None:
        super().__init__(folder, schema)
        self.copies, self.copy_word_starts = Spool(folder, self.tokens.dtype), Spool(folder, bool)
        self.copy_ends, self.alone_lengths = Spool(folder, np.int64), Spool(folder, np.int64)

    def add_passages(self, passages: list[Passage], chunk: Chunk) -> None:
        lines = [
            Line(text, starts_record=not (index or passage.opening))
            for passage in passages
            for index, text in enumerate(passage.lines)
        ]
        self.add(lines, chunk)
        assert chunk.alone
        lengths, copies = chunk.alone
        self.alone_lengths.append(lengths)
        self.copy_ends.append(self.copies.length + copies.lengths.cumsum())
        self.copies.append(copies.ids)
        self.copy_word_starts.append(copies.word_starts)

    def _finish_lines(self) -> dict[str, Spool]:
        indices, first = super()._finish_lines(), self.tokens.length
        ids, word_starts = self.copies.finish(), self.copy_word_starts.finish()
        for start in range(0, len(ids), BLOCK):
            self._add_tokens(ids[start : start + BLOCK], word_starts[start : start + BLOCK])
        ends, offsets = self.copy_ends.finish(), Spool(self.folder, np.int64)
        offsets.append([first])
        for start in range(0, len(ends), BLOCK):
            offsets.append(first + ends[start : start + BLOCK])
        return indices | {"copy_offsets": offsets, "alone_lengths": self.alone_lengths}


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
