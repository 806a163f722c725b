"""From a corpus to a dataset: read, choose or learn a tokenizer, encode, and gather."""

import copy
import dataclasses
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from uer import storage
from uer.corpus.documents import DocumentsReader, SpacedReader
from uer.corpus.files import Corpus
from uer.corpus.passages import joins_plainly, passages_of
from uer.corpus.sampling import CorpusSample, reader_for_learning
from uer.corpus.separators import SeparatorCount
from uer.corpus.sources import SourceOptions
from uer.corpus.tokenizing import Chunk, Text, chunks_of, encode_chunks
from uer.corpus.writer import DatasetWriter, PassageWriter
from uer.data.dataset import Dataset
from uer.data.schema import Schema
from uer.errors import RunError, UerError
from uer.plugins import outside, plugins_for_children, source_digest
from uer.registry import READERS, TOKENIZERS
from uer.resources import core_count
from uer.settings import Settings, flags_of, given_names, names_of, option, values_of
from uer.text.base import Tokenizer
from uer.text.choice import TargetTokenizerOptions, TokenizerChoice

MOST_UNKNOWN = 0.5
# Starting workers takes a second, which a smaller corpus does not win back.
BYTES_WORTH_WORKERS = 32 * 2**20
MOST_DEFAULT_WORKERS = 16


@dataclass
class CorpusOptions:
    """Preprocessing"""

    layout: str | None = option(None, "the corpus layout; by default the one that --target reads")
    tokenizer_from: str | None = option(
        None, "use the tokenizer of this dataset or model", names="file"
    )
    processes_num: int | None = option(
        None,
        "tokenizing processes; by default one for each core, if the corpus is large",
        minimum=1,
        maximum=256,
    )


class Preprocessing:
    """One corpus, and all that decides its dataset apart from any tokenizers that it is given."""

    keeps_whitespace = True

    def __init__(
        self,
        settings: Settings,
        layout: str,
        *,
        chooses_tokenizer: bool,
        chooses_target_tokenizer: bool,
    ) -> None:
        """A tokenizer that it does not choose by its flags comes from the `schema` of `build`."""
        self.options, source = settings.take(CorpusOptions), settings.take(SourceOptions)
        if not source.corpus_path:
            raise UerError("Name the corpus with --corpus_path.")
        self.name, self.corpus = ", ".join(source.corpus_path), Corpus(source)
        self.layout = self.options.layout or layout
        self.reader = READERS[self.layout](settings.take(READERS[self.layout].Options))
        self.choice = TokenizerChoice.of(settings) if chooses_tokenizer else None
        self.used_flags = names_of([CorpusOptions, SourceOptions, self.reader.Options])
        self.used_flags |= self.choice.flags if self.choice else set()
        self.target_choice = None
        if chooses_target_tokenizer and self.layout != "documents":
            self.target_choice = TokenizerChoice.of_target(settings)
            self.used_flags |= names_of([TargetTokenizerOptions])

    @property
    def _choices(self) -> list[TokenizerChoice]:
        return [choice for choice in (self.choice, self.target_choice) if choice]

    @property
    def _files(self) -> list[Path]:
        return [*self.corpus.files, *(Path(f) for choice in self._choices for f in choice.files)]

    @property
    def is_repeatable(self) -> bool:
        """False if it reads a pipe, a folder or a hub name, whose changes no signature shows."""
        return all(file.is_file() for file in self._files)

    def signature(self, schema: Schema | None, like: str = "") -> str:
        """Changes whenever the dataset would, if the job is repeatable.

        Options at their defaults are left out, so that a new option changes no signature. Those
        that the signature `like` lists are kept, so that the two compare.
        """

        def listed(options: Any) -> dict[str, Any]:
            usual = {flag.name: flag.default for flag in flags_of(options.__class__)}
            values = values_of(options).items()
            return {n: value for n, value in values if value != usual[n] or f'"{n}":' in like}

        values = [
            listed(self.corpus.options) | listed(self.reader.options),
            *({"name": each.name, "options": listed(each.options)} for each in self._choices),
        ]
        stamps = [
            (str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in self._files if f.is_file()
        ]
        given = schema and [schema.tokenizer.fingerprint, schema.target_tokenizer.fingerprint]
        classes = [type(self.reader), *(TOKENIZERS[choice.name] for choice in self._choices)]
        return json.dumps(
            [self.layout, values, stamps, given, [*map(source_digest, outside(classes))]]
        )

    def reproduces_format_1(
        self, old: Dataset, schema: Schema | None, destination: Path, quiet: bool
    ) -> bool:
        """Whether this job gives a dataset of format 1, if whitespace is dropped as it was then."""
        if not all(file.is_file() for file in self.corpus.files):
            return False  # A pipe must be left for the real job.
        job = copy.copy(self)
        job.keeps_whitespace = False
        return job.build(schema, destination, quiet).fingerprint == old.fingerprint

    def build(self, schema: Schema | None, destination: Path, quiet: bool) -> Dataset:
        """The dataset, held in nameless scratch files beside its destination until it is saved."""
        folder = storage.nearest_folder(destination)
        own = destination.resolve()
        self.corpus.files = [file for file in self.corpus.files if file.resolve() != own]
        name, schema = self.name, self._with_chosen_tokenizers(schema)
        bar = tqdm(
            desc="Tokenizing",
            total=self.corpus.size,
            unit="B",
            unit_scale=True,
            disable=quiet or None,
        )
        try:
            with bar:
                writer = self._written(schema, folder, bar)
                dataset = Dataset(writer.finish(self.layout, self.corpus.left_out), name)
                dataset.schema = dataclasses.replace(schema, names=dataset.schema.names)
        except OSError as error:
            raise RunError(
                f"Cannot write in {folder}: {error.strerror}. Nothing was changed."
            ) from None
        dataset.summary["findings"] = dict(self.corpus.findings)
        # A model remembers these, so that prediction looks for the same columns.
        typed, is_table = given_names(self.reader.options, "column"), self.layout != "documents"
        dataset.summary["columns"] = typed if is_table else {}
        dataset.summary["found_columns"] = dict(self.corpus.columns) if is_table else {}
        if not dataset.summary["tokens"]:
            raise self.corpus.emptiness()
        if (rate := dataset.summary["unknown_rate"]) > MOST_UNKNOWN:
            raise UerError(
                f"{rate:.0%} of the tokens in {name} are unknown to the tokenizer. Check the "
                "vocabulary, --tokenizer and --encoding, or give no vocabulary to learn one."
            )
        return dataset

    def _written(self, schema: Schema, folder: Path, bar: tqdm) -> DatasetWriter:
        processes = self.options.processes_num or self._default_processes()
        classes = [type(schema.tokenizer), type(schema.target_tokenizer)]
        plugins = plugins_for_children(classes, "processes_num") if processes > 1 else []

        def encoded(texts: Iterable[Text]) -> Iterator[tuple[list[Text], Chunk]]:
            for each in encode_chunks(chunks_of(texts), schema, processes, plugins):
                yield each
                bar.update(self.corpus.bytes_read - bar.n)

        is_running_text = type(self.reader) is DocumentsReader
        separators = SeparatorCount(schema.tokenizer)
        is_plain = not self.keeps_whitespace or joins_plainly(
            schema.tokenizer, is_running_text and self.reader.options.split_sentences
        )
        writer: DatasetWriter
        if is_running_text and not is_plain:
            writer = PassageWriter(folder, schema)
            spaced = writer.read(self.corpus, SpacedReader(self.reader.options))
            for passages, chunk in encoded(passages_of(spaced)):
                writer.add_passages(passages, chunk)
                separators.add(line for passage in passages for line in passage.lines)
        else:
            # No whitespace is known between a row's texts, so joining would run them together.
            writer = DatasetWriter(folder, schema, keeps_texts_apart=not is_plain)
            for lines, chunk in encoded(writer.read(self.corpus, self.reader)):
                writer.add(lines, chunk)
                separators.add([line.text for line in lines] if is_running_text else ())
        self.corpus.findings |= separators.findings()
        return writer

    def _with_chosen_tokenizers(self, given: Schema | None) -> Schema:
        def built(choice: TokenizerChoice, is_target: bool | None) -> Tokenizer:
            reader = self.reader
            if self.keeps_whitespace:
                reader = reader_for_learning(reader, choice.name)
            return choice.build(CorpusSample(self.corpus, reader, is_target))

        target = built(self.target_choice, True) if self.target_choice else None
        if self.choice:
            return Schema(built(self.choice, False if target else None), target)
        assert given
        return Schema(given.tokenizer.without_added(), target or given.own_target_tokenizer)

    def _default_processes(self) -> int:
        cores = core_count()
        return min(cores, MOST_DEFAULT_WORKERS) if self.corpus.size > BYTES_WORTH_WORKERS else 1
