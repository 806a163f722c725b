"""Makes one of our datasets of other tools' files of examples, once, in bounded memory."""

import collections
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from uer import storage
from uer.corpus.files import find_files
from uer.corpus.reader import Line
from uer.corpus.tokenizing import Chunk
from uer.corpus.writer import Column, DatasetWriter, Spool
from uer.data import finished
from uer.data.dataset import Dataset
from uer.data.example import Example
from uer.data.schema import Schema
from uer.errors import RunError, UerError
from uer.interop import tfrecord
from uer.interop.examples import ExampleFile
from uer.interop.uerpy import datasets
from uer.text.base import Encoded, Tokenizer
from uer.text.segmentation import ChineseSegmenter

CHUNK_EXAMPLES = 1024
# Nothing was drawn at random for these targets, so their examples become texts again.
TEXT_LAYOUTS = {"cls": "labelled", "s2s": "parallel"}


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(tfrecord.HEADER.size)
    except OSError as error:
        raise UerError(f"Cannot open {path}: {error.strerror}. Check the path.") from None


def _is_example_file(path: Path) -> bool:
    start = _start(path)
    return not start.startswith(b"PK\3\4") and (
        datasets.is_pickle(start) or tfrecord.is_tfrecord(start)
    )


def names_examples(path: str) -> bool:
    """Whether this file, folder or glob holds another tool's examples."""
    try:
        files = find_files([path])
    except UerError:
        return False
    return any(map(_is_example_file, files))


class Conversion:
    """Files for one target that become one dataset. They hold bare ids, and so need a schema."""

    is_repeatable = True

    def __init__(self, paths: Sequence[str], targets: Sequence[str] = ()) -> None:
        """The run's `targets` decide where a file could have been made for either of two."""
        self.targets = targets
        self.name = paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
        found = find_files(paths)
        self.files = [*filter(_is_example_file, found)]
        self.other_files = len(found) - len(self.files)
        self.defaults = self._open(self.files[0]).defaults
        self.layout = TEXT_LAYOUTS.get(self.defaults["target"][0], finished.LAYOUT)

    def _open(self, path: Path) -> ExampleFile:
        # A record's length can look like a pickle's start, but only it has a checksum.
        if tfrecord.is_tfrecord(_start(path)):
            return tfrecord.open_tfrecord(path)
        return datasets.open_pickles(path, self.targets)

    def signature(self, schema: Schema, like: str = "") -> str:
        """Changes whenever the dataset would. It lists no options, so `like` changes nothing."""
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in self.files]
        tokenizers = schema.tokenizer, schema.target_tokenizer
        return json.dumps([self.defaults, stamps, [each.fingerprint for each in tokenizers]])

    def build(self, schema: Schema, destination: Path, quiet: bool) -> Dataset:
        """The dataset, held in nameless scratch files beside its destination until it is saved."""
        folder = storage.nearest_folder(destination)
        left_out = collections.Counter({"files that hold no examples": self.other_files})
        try:
            writer = _Writer(folder, schema, self.layout)
            with tqdm(desc="Converting", unit=" examples", disable=quiet or None) as bar:
                for path, examples in self._chunks():
                    left_out["empty examples"] += len(examples) - writer.add_examples(
                        path, examples
                    )
                    bar.update(len(examples))
            content = writer.finish(self.layout, +left_out)
        except OSError as error:
            raise RunError(
                f"Cannot convert {self.name} in {folder}: {error.strerror}. Nothing was changed."
            ) from None
        if not content["summary"]["tokens"]:
            raise UerError(f"{self.name} holds only empty examples. Check how it was made.")
        return Dataset(content | {"defaults": self.defaults}, self.name)

    def _chunks(self) -> Iterator[tuple[Path, list[Example]]]:
        first = None
        for file in map(self._open, self.files):
            examples = file.examples()
            while chunk := list(itertools.islice(examples, CHUNK_EXAMPLES)):
                first = first or (file.defaults, chunk[0].terms.keys())
                if any((file.defaults, each.terms.keys()) != first for each in chunk):
                    raise UerError(
                        f"{file.path} was not made for the same target and length as "
                        f"{self.files[0]}. To mix files, name each, and give --dataset_weights."
                    )
                yield file.path, chunk


class _Writer(DatasetWriter):
    def __init__(self, folder: Path, schema: Schema, layout: str) -> None:
        super().__init__(folder, schema)
        self.layout, self.longest = layout, 0
        self.terms: dict[str, list[int]] = {}
        self.columns: dict[str, tuple[Spool, Spool]] = {}
        self.labels = {"label": Column(folder)} if layout == "labelled" else {}
        self.opens_word = _opens_word(schema.tokenizer)
        self.is_chinese = ChineseSegmenter(schema.tokenizer).han_counts > 0

    def add_examples(self, path: Path, examples: list[Example]) -> int:
        """Returns how many were not empty."""
        examples = [example for example in examples if len(example.tokens)]
        if not examples:
            return 0
        self._require_fit(path, examples)
        if self.layout == finished.LAYOUT:
            self._add_columns(examples)
            records = [[example.tokens] for example in examples]
        else:
            records = [*map(self._texts, examples)]
        lines = [
            Line("", starts_record=not index, labels=labels)
            for example, texts in zip(examples, records, strict=True)
            for labels in [self._labels(path, example)]
            for index in range(len(texts))
        ]
        texts = [text for record in records for text in record]
        ids, lengths = np.concatenate(texts), np.array([*map(len, texts)])
        # As in a corpus, a run of Chinese is one word until a segmenter cuts it.
        starts, chinese = (t.take(ids, mode="clip") for t in (self.opens_word, self.is_chinese))
        starts[1:] &= ~(chinese[1:] & chinese[:-1])
        unknown = int(np.count_nonzero(ids == self.schema.tokenizer.special.get("unk")))
        self.add(lines, Chunk(Encoded(ids, starts, lengths), np.empty(0, np.int64), unknown))
        return len(examples)

    def _require_fit(self, path: Path, examples: list[Example]) -> None:
        tokenizer, terms = self.schema.tokenizer, examples[0].terms.keys()
        _require_known(path, [example.tokens for example in examples], tokenizer, "vocab_path")
        for term in terms - {"cls", "nsp"}:
            own = (self.schema.target_tokenizer, "tgt_vocab_path")
            labels = [example.terms[term].labels for example in examples]
            _require_known(path, labels, *(own if term == "s2s" else (tokenizer, "vocab_path")))
        if "nsp" in terms and (first := examples[0].tokens[0]) != tokenizer.id("cls"):
            raise UerError(
                f"The pairs in {path} start with the id {first}, but the vocabulary's [CLS] is "
                f"{tokenizer.id('cls')}. Give the --vocab_path that the file was made with."
            )

    def _add_columns(self, examples: list[Example]) -> None:
        self.terms = {t: [-1, *p.labels.shape[1:]] for t, p in examples[0].terms.items()}
        self.longest = max(self.longest, *(len(example.tokens) for example in examples))
        rows = [*map(finished.columns_of, examples)]
        for name in rows[0]:
            if name not in self.columns:
                self.columns[name] = Spool(self.folder, self.tokens.dtype), Spool(self.folder, "i8")
                self.columns[name][1].append([0])
            values, offsets = self.columns[name]
            offsets.append(values.length + np.cumsum([len(row[name]) for row in rows]))
            values.append(np.concatenate([row[name] for row in rows]))

    def _texts(self, example: Example) -> list[np.ndarray]:
        if "s2s" in example.terms:
            target = _unframed(example.terms["s2s"].labels, self.schema.target_tokenizer)
            return [_unframed(example.tokens, self.schema.tokenizer), target]
        parts = (example.tokens[example.segments == segment] for segment in (0, 1))
        return [_unframed(part, self.schema.tokenizer) for part in parts if len(part)]

    def _labels(self, path: Path, example: Example) -> dict[str, str] | None:
        if not self.labels:
            return None
        label, column = str(example.terms["cls"].labels.item()), self.labels["label"]
        column.ids.setdefault(label, len(column.ids))
        column.first_seen.setdefault(label, path.name)
        return {"label": label}

    def finish(self, layout: str, left_out: dict[str, int]) -> dict[str, Any]:
        content = super().finish(layout, left_out)
        if layout != finished.LAYOUT:
            return content
        digest, columns = hashlib.sha256(content["fingerprint"].encode()), {}
        for name, spools in self.columns.items():
            columns[name] = [torch.from_numpy(spool.finish()) for spool in spools]
            for tensor in columns[name]:
                digest.update(tensor.numpy().data)
        stored = {
            "terms": self.terms,
            "columns": columns,
            "longest": self.longest,
            "is_masked": "mlm" in self.terms,
            # Fixed masks come in several copies, and a random second half is another pair's text.
            "repeats_text": "mlm" in self.terms or "nsp" in self.terms,
        }
        return content | {finished.LAYOUT: stored, "fingerprint": digest.hexdigest()}


def _require_known(path: Path, arrays: list[np.ndarray], tokenizer: Tokenizer, flag: str) -> None:
    ids = np.concatenate(arrays)
    if len(beyond := ids[(ids < 0) | (ids >= len(tokenizer))]):
        raise UerError(
            f"{path} holds the id {int(beyond[0]):,}, but the vocabulary has {len(tokenizer):,} "
            f"tokens. Give the --{flag} that the file was made with."
        )


def _unframed(ids: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    return ids[(ids != tokenizer.id("cls")) & (ids != tokenizer.id("sep"))].astype(np.int64)


def _opens_word(tokenizer: Tokenizer) -> np.ndarray:
    """The text is gone, so only the pieces' spelling can say where words start."""
    pieces = tokenizer.pieces
    marked = np.array([piece.startswith(("▁", "Ġ")) for piece in pieces])
    if marked.mean() > 0.1:
        return marked | tokenizer.is_special
    return np.array([not piece.startswith("##") for piece in pieces])
