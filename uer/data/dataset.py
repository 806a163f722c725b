"""A dataset: token ids in corpus order, grouped into lines and records."""

import copy
import functools
from pathlib import Path
from typing import Any, Self

import numpy as np

from uer import storage
from uer.data.ranges import Ranges
from uer.data.schema import Schema
from uer.errors import UerError, suggestion

LARGEST_VERIFIED_AT_ONCE = 2**26
SAMPLED_RUN = 256


class Dataset:
    """Memory-mapped, and limited to some of its `records` once held-out ones are split off.

    A stretch of text is a `range` of token indices. Examples remember those indices as their
    `origin`, so any per-token column can be looked up for them.

    Where whitespace has ids, a document holds those of its whole text, and `line` is a line's share
    of them. `line_alone` has no whitespace at its ends, and may be a copy after the documents.
    """

    def __init__(self, content: dict[str, Any], name: str) -> None:
        self.content, self.name = content, name
        self.layout: str = content["layout"]
        self.fingerprint: str = content["fingerprint"]
        self.summary: dict[str, Any] = content["summary"]
        self.defaults: dict[str, Any] = content["defaults"]
        self.schema = Schema.from_state(content)
        self.tokens: np.ndarray = content["tokens"].numpy()
        self.line_offsets: np.ndarray = content["line_offsets"].numpy()
        self.record_offsets: np.ndarray = content["record_offsets"].numpy()
        self.records = Ranges(np.array([0]), np.array([len(self.record_offsets) - 1]))
        self.joins_lines: bool = content.get("joins_lines", True)
        """False if a record's texts would run into each other without a separator."""
        self.has_whole_text = "alone_lengths" in content
        if self.has_whole_text:
            self._alone_lengths: np.ndarray = content["alone_lengths"].numpy()
            self._copy_offsets: np.ndarray = content["copy_offsets"].numpy()
        self._word_start_bits: np.ndarray = content["word_starts"].numpy()
        columns = content["labels"] | content["tags"]
        self._columns = {name: column.numpy() for name, column in columns.items()}
        self._renumbered = {
            name: np.arange(len(names)) for name, names in self.schema.names.items()
        }

    @classmethod
    def open(cls, path: str | Path, name: str | None = None) -> Self:
        """Larger parts are left for `storage.verify`, which a run calls while it trains."""
        content = storage.load(path, "dataset")
        storage.verify(path, only=lambda part: part.file_size <= LARGEST_VERIFIED_AT_ONCE)
        return cls(content, name or str(path))

    def limited_to(self, records: Ranges, record_offsets: np.ndarray | None = None) -> Self:
        part = copy.copy(self)
        part.records = records
        part.record_offsets = self.record_offsets if record_offsets is None else record_offsets
        for cached in ("lines", "token_count"):
            vars(part).pop(cached, None)
        return part

    def read_as(self, schema: Schema, owner: str) -> Self:
        """This data with the label ids, and any added tokens, of another dataset or a model."""
        self.schema.require_same_tokenizers(schema, self.name, owner)
        view = copy.copy(self)
        view.schema, view._renumbered = schema, {}
        for column in self.schema.names.keys() & schema.names.keys():
            ids = {name: index for index, name in enumerate(schema.names[column])}
            own = self.content["names"][column]
            if unseen := [name for name in own if name not in ids]:
                raise UerError(
                    f"{self.content['first_seen'][column][own.index(unseen[0])]}: the {column} "
                    f"{unseen[0]!r} does not occur in {owner}.{suggestion(unseen[0], ids)}"
                )
            view._renumbered[column] = np.array([ids[name] for name in own])
        return view

    @property
    def lacks_whitespace(self) -> bool:
        """Whether format 1 dropped whitespace between lines that the tokenizer has ids for."""
        is_old = self.content.get("format") == 1 and self.layout == "documents"
        return is_old and self.schema.tokenizer.encodes_whitespace

    @functools.cached_property
    def lines(self) -> Ranges:
        return self.records.mapped(self.record_offsets)

    @functools.cached_property
    def token_count(self) -> int:
        return len(self.lines.mapped(self.line_offsets))

    def sampled_text(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Runs of tokens, evenly spaced over the records that it is limited to, and their lines."""
        every = self.lines.mapped(self.line_offsets)
        starts = np.arange(0, len(every), max(SAMPLED_RUN * len(every) // most, SAMPLED_RUN))
        indices = (starts[:, None] + np.arange(SAMPLED_RUN)).ravel()
        places = every.members(indices[indices < len(every)])
        lines = self.line_offsets.searchsorted(places.astype(self.line_offsets.dtype), "right") - 1
        return self.tokens[places].astype(np.int64), lines

    def line(self, line: int) -> range:
        return range(self.line_offsets.item(line), self.line_offsets.item(line + 1))

    def line_alone(self, line: int) -> range:
        return range(*map(int, self.bounds_alone(line))) if self.has_whole_text else self.line(line)

    def bounds_alone(self, lines: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each of these lines starts and stops when it is taken alone."""
        starts = self.line_offsets[lines].astype(np.int64)
        if not self.has_whole_text:
            return starts, self.line_offsets[lines + 1].astype(np.int64)
        copies = self._copy_offsets[lines]
        starts = np.where(self._copy_offsets[lines + 1] > copies, copies, starts)
        return starts, starts + self._alone_lengths[lines]

    def lines_of(self, record: int) -> range:
        return range(self.record_offsets.item(record), self.record_offsets.item(record + 1))

    def texts(self, record: int) -> list[range]:
        """The tokens of each of a record's lines, taken alone."""
        return [self.line_alone(line) for line in self.lines_of(record)]

    def document(self, record: int) -> range:
        """The tokens of a whole record."""
        lines = self.lines_of(record)
        return range(self.line_offsets.item(lines.start), self.line_offsets.item(lines.stop))

    def line_at(self, token: int) -> int:
        is_copy = self.has_whole_text and token >= self._copy_offsets.item(0)
        return _holder(self._copy_offsets if is_copy else self.line_offsets, token)

    def record_of(self, line: int) -> int:
        return _holder(self.record_offsets, line)

    def ids(self, span: range) -> np.ndarray:
        return self.tokens[span.start : span.stop].astype(np.int64)

    def reference(self, record: int) -> str | None:
        """A record's target text as it was written, if the dataset holds that."""
        if not (stored := self.content.get("references")):
            return None
        start, stop = stored["offsets"][record : record + 2].tolist()
        return stored["text"][start:stop].numpy().tobytes().decode()

    def label(self, column: str, record: int | np.ndarray) -> np.ndarray:
        """A record's label: a number, or an index into `schema.names[column]`."""
        stored = self._columns[column][record]
        return stored if stored.dtype.kind == "f" else self._renumbered[column][stored]

    def tags(self, column: str, origin: np.ndarray) -> np.ndarray:
        """The id of each token's tag, and -1 for special tokens."""
        return np.where(origin < 0, -1, self._renumbered[column][self._columns[column][origin]])

    def word_starts(self, origin: np.ndarray) -> np.ndarray:
        """Whether each token opens a word. Special tokens do."""
        bits = self._word_start_bits[origin >> 3] >> (origin & 7) & 1
        return bits.astype(bool) | (origin < 0)


def _holder(offsets: np.ndarray, member: int) -> int:
    # A needle of another type would make NumPy convert the whole array.
    return int(offsets.searchsorted(offsets.dtype.type(member), "right")) - 1
