"""`uer.preprocess`: from a corpus to a dataset."""

import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from uer import storage
from uer.catalogue import Sections, component_sections, read_settings, require_known, sections
from uer.corpus.encoding import chunks_of, encode_chunks
from uer.corpus.files import Corpus
from uer.corpus.sampling import CorpusSample
from uer.corpus.sources import SourceOptions
from uer.corpus.writer import DatasetWriter
from uer.data.dataset import Dataset
from uer.data.loader import LoaderContext, SequenceOptions
from uer.data.schema import Schema
from uer.errors import RunError, UerError
from uer.interop.loading import open_schema
from uer.model.architecture import Objective, TargetChoice
from uer.plugins import PluginOptions, outside, plugins_for_children, source_digest
from uer.registry import READERS, TARGETS, TOKENIZERS
from uer.settings import Settings, names_of, option, values_of
from uer.text.choice import TargetTokenizerOptions, TokenizerChoice, TokenizerOptions

MOST_UNKNOWN = 0.5
# Starting workers takes a second, which a smaller corpus does not win back.
BYTES_WORTH_WORKERS = 32 * 2**20
MOST_DEFAULT_WORKERS = 16


@dataclass
class CorpusOptions:
    """Preprocessing"""

    layout: str | None = option(None, "the corpus layout; by default the one that --target reads")
    tokenizer_from: str | None = option(None, "use the tokenizer of this dataset or model")
    processes_num: int | None = option(
        None,
        "tokenizing processes; by default one for each core, if the corpus is large",
        minimum=1,
    )


@dataclass
class DestinationOptions:
    """Dataset"""

    dataset_path: str = option("dataset.pt", "the file to write")
    quiet: bool = option(False, "show no progress bar")


def corpus_sections() -> Sections:
    return [
        *sections(SourceOptions, CorpusOptions),
        *component_sections(READERS),
        *sections(TokenizerOptions),
        *component_sections(TOKENIZERS),
        *sections(TargetTokenizerOptions),
    ]


def preprocess_sections() -> Sections:
    stored = sections(TargetChoice, SequenceOptions) + component_sections(TARGETS)
    return sections(DestinationOptions, PluginOptions) + corpus_sections() + stored


class Preprocessing:
    """One corpus, and all that decides its dataset."""

    def __init__(
        self,
        settings: Settings,
        layout: str,
        schema: Schema | None = None,
        paths: Sequence[str] = (),
    ) -> None:
        self.options = settings.take(CorpusOptions)
        self.source = settings.take(SourceOptions)
        self.source.corpus_path = list(paths) or self.source.corpus_path
        self.name = ", ".join(self.source.corpus_path)
        if not self.source.corpus_path:
            raise UerError("Name the corpus with --corpus_path.")
        self.layout = self.options.layout or layout
        self.reader = READERS[self.layout](settings.take(READERS[self.layout].Options))
        self.corpus = Corpus(self.source)
        chooses = TokenizerChoice.is_given(settings.typed)
        if self.options.tokenizer_from:
            schema = open_schema(self.options.tokenizer_from)
        self.schema = None if chooses and not self.options.tokenizer_from else schema
        self.choice = None if self.schema else TokenizerChoice.of(settings)
        has_sides = self.layout != "documents" and not (self.schema and self.options.tokenizer_from)
        self.target_choice = TokenizerChoice.of_target(settings) if has_sides else None

    @classmethod
    def held_out(cls, settings: Settings, layout: str, paths: Sequence[str]) -> "Preprocessing":
        """For a corpus that is to take the `schema` of the training data, once that is known."""
        job = cls(settings, layout, paths=paths)
        job.choice = job.target_choice = None
        return job

    def signature(self) -> str | None:
        """Changes whenever the dataset would. None if that cannot be told without reading."""
        choices = [each for each in (self.choice, self.target_choice) if each]
        values = [values_of(self.source, self.reader.options), *map(dataclasses.asdict, choices)]
        named = [
            v
            for each in choices
            for k, v in vars(each.options).items()
            if k.endswith("_path") and v
        ]
        files = [*self.corpus.files, *map(Path, named)]
        if not all(file.is_file() for file in files):
            return None
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        classes = [type(self.reader), *(TOKENIZERS[each.name] for each in choices)]
        fixed = self.schema and [
            self.schema.tokenizer.fingerprint,
            self.schema.target_tokenizer.fingerprint,
        ]
        return json.dumps(
            [self.layout, values, stamps, fixed, [*map(source_digest, outside(classes))]]
        )

    def build(self, destination: Path, quiet: bool) -> Dataset:
        """The dataset, held in nameless scratch files beside its destination until it is saved."""
        folder = storage.nearest_folder(destination)
        own = destination.resolve()
        self.corpus.files = [file for file in self.corpus.files if file.resolve() != own]
        name, schema = self.name, self._schema()
        processes = self.options.processes_num or self._default_processes()
        classes = [type(schema.tokenizer), type(schema.target_tokenizer)]
        plugins = plugins_for_children(classes, "processes_num") if processes > 1 else []
        bar = tqdm(
            desc="Tokenizing",
            total=self.corpus.size,
            unit="B",
            unit_scale=True,
            disable=quiet or None,
        )
        try:
            with bar:
                writer = DatasetWriter(folder, schema)
                chunks = chunks_of(writer.read(self.corpus, self.reader))
                for lines, chunk in encode_chunks(chunks, schema, processes, plugins):
                    writer.add(lines, chunk)
                    bar.update(self.corpus.bytes_read - bar.n)
                dataset = Dataset(writer.finish(self.layout, self.corpus.left_out), name)
                dataset.schema = dataclasses.replace(schema, names=dataset.schema.names)
        except OSError as error:
            raise RunError(
                f"Cannot write in {folder}: {error.strerror}. Nothing was changed."
            ) from None
        # A model remembers these, so that prediction looks for the same columns.
        columns = vars(self.reader.options).items()
        dataset.summary["columns"] = {
            k: v for k, v in columns if k.endswith("_field") and v and self.layout != "documents"
        }
        if not dataset.summary["tokens"]:
            raise self.corpus.emptiness()
        if (rate := dataset.summary["unknown_rate"]) > MOST_UNKNOWN:
            raise UerError(
                f"{rate:.0%} of the tokens in {name} are unknown to the tokenizer. Check the "
                "vocabulary, --tokenizer and --encoding, or give no vocabulary to learn one."
            )
        return dataset

    def _schema(self) -> Schema:
        def sample(is_target: bool | None) -> CorpusSample:
            return CorpusSample(self.corpus, self.reader, is_target)

        target = self.target_choice.build(sample(True)) if self.target_choice else None
        if self.choice:
            return Schema(self.choice.build(sample(False if target else None)), target)
        assert self.schema
        return Schema(
            self.schema.tokenizer.without_added(), target or self.schema.own_target_tokenizer
        )

    def _default_processes(self) -> int:
        cores = (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
        return min(cores, MOST_DEFAULT_WORKERS) if self.corpus.size > BYTES_WORTH_WORKERS else 1


def preprocess(texts: Iterable[Any] | None = None, /, **typed: Any) -> Dataset:
    """Writes a dataset and returns it. Keywords are the flags of `preprocess.py`.

    In place of `corpus_path`, `texts` may give each document as a string or a list of lines, or
    each record as a dict.
    """
    settings = read_settings(typed)
    require_known(settings, preprocess_sections())
    options = settings.take(DestinationOptions)
    destination = Path(options.dataset_path)
    _require_replaceable(destination)
    objective, sequences = Objective(settings), settings.take(SequenceOptions)
    # Training settings that are given here become the dataset's defaults.
    training = values_of(objective.choice, sequences, *objective.options)
    defaults = {name: value for name, value in training.items() if name in settings.typed}
    with _as_file(texts, settings, destination):
        job = Preprocessing(settings, objective.layout)
        settings.reject_unused(
            f"the {job.layout} layout, this tokenizer and --target {objective.name}"
        )
        dataset = job.build(destination, options.quiet)
    if "target" in defaults:
        context = LoaderContext(dataset.read_as(objective.extended(dataset.schema), ""), sequences)
        objective.examples(context)
    storage.save(destination, "dataset", dataset.content | {"defaults": defaults})
    saved = Dataset.open(destination)
    saved.schema = dataset.schema  # Its tokenizers are already built.
    return saved


def _require_replaceable(path: Path) -> None:
    storage.nearest_folder(path)
    if path.exists():
        try:
            storage.load(path, "dataset")
        except storage.Damaged:
            pass
        except UerError:
            raise UerError(
                f"{path} exists and is not a UER dataset, so it is not replaced. "
                "Choose another --dataset_path, or delete it."
            ) from None


@contextlib.contextmanager
def _as_file(texts: Iterable[Any] | None, settings: Settings, destination: Path) -> Iterator[None]:
    """An iterable may be readable only once, and learning a vocabulary reads the corpus twice."""
    if texts is None:
        yield
        return
    if isinstance(texts, str | os.PathLike) or names_of([SourceOptions]) & settings.typed.keys() - {
        "skip_bad_records"
    }:
        raise UerError("Pass either an iterable of texts, or a file as corpus_path=..., not both.")
    with tempfile.TemporaryFile("w+", dir=storage.nearest_folder(destination)) as file:
        for text in texts:
            file.write(json.dumps(text if isinstance(text, dict) else {"text": text}) + "\n")
        file.seek(0)
        settings.typed |= {"corpus_path": f"/dev/fd/{file.fileno()}", "corpus_format": "jsonl"}
        try:
            yield
        except UerError as error:
            message = str(error).replace(settings.typed["corpus_path"], "the texts")
            raise type(error)(message.replace("the texts, line", "text")) from None
