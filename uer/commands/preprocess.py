"""`uer preprocess`: from a corpus to a dataset."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uer import storage
from uer.commands.flags import Sections, checked, component_sections, headed, read_settings
from uer.commands.inspect import summary, table
from uer.corpus.preprocessing import CorpusOptions, Preprocessing
from uer.corpus.sources import SourceOptions
from uer.data.dataset import Dataset
from uer.data.loader import LoaderContext, SequenceOptions
from uer.data.schema import Schema
from uer.errors import UerError
from uer.interop.loading import open_schema
from uer.model.objective import Objective, TargetChoice
from uer.plugins import PluginOptions
from uer.registry import READERS, TARGETS, TOKENIZERS
from uer.settings import Origin, Settings, names_of, option, values_of
from uer.text.choice import TargetTokenizerOptions, TokenizerChoice, TokenizerOptions


@dataclass
class DestinationOptions:
    """Dataset"""

    dataset_path: str = option("dataset.pt", "the file to write", names="output")
    quiet: bool = option(False, "show no progress bar")


def corpus_sections() -> Sections:
    return [
        *headed(SourceOptions, CorpusOptions),
        *component_sections(READERS),
        *headed(TokenizerOptions),
        *component_sections(TOKENIZERS),
        *headed(TargetTokenizerOptions),
    ]


def sections() -> Sections:
    stored = headed(TargetChoice, SequenceOptions) + component_sections(TARGETS)
    return headed(DestinationOptions, PluginOptions) + corpus_sections() + stored


def preprocess(texts: Iterable[Any] | None = None, /, **typed: Any) -> Dataset:
    """Writes a dataset and returns it. Keywords are the flags of `preprocess.py`.

    In place of `corpus_path`, `texts` may give each document as a string or a list of lines, or
    each record as a dict.
    """
    settings = checked(read_settings(typed), sections())
    options = settings.take(DestinationOptions)
    destination = Path(options.dataset_path)
    _require_replaceable(destination)
    objective, sequences = Objective(settings), settings.take(SequenceOptions)
    # Training settings that are given here become the dataset's defaults.
    training = objective.values | values_of(sequences)
    defaults = {name: value for name, value in training.items() if name in settings[Origin.TYPED]}
    with _with_corpus(settings, texts, destination) as settings:
        job, schema = corpus_job(settings, objective.layout)
        used = job.used_flags | training.keys() | names_of([DestinationOptions, PluginOptions])
        settings.reject_unused(
            used, f"the {job.layout} layout, this tokenizer and --target {objective.name}"
        )
        dataset = job.build(schema, destination, options.quiet)
    if "target" in defaults:  # Building the examples checks that the corpus can serve the target.
        extended = dataset.read_as(objective.extended(dataset.schema), "")
        objective.examples(LoaderContext(extended, sequences))
    storage.save(destination, "dataset", dataset.content | {"defaults": defaults})
    if storage.is_stream(destination):
        return dataset
    saved = Dataset.open(destination)
    saved.schema = dataset.schema  # Its tokenizers are already built.
    return saved


def main(**typed: Any) -> None:
    print(table(summary(preprocess(**typed))))


def corpus_job(
    settings: Settings, layout: str, inherited: Schema | None = None
) -> tuple[Preprocessing, Schema | None]:
    """A corpus's job, and any finished tokenizers that it is to use.

    `--tokenizer_from` comes first, then typed tokenizer flags, then the `inherited` tokenizers.
    """
    if path := settings.take(CorpusOptions).tokenizer_from:
        job = Preprocessing(
            settings, layout, chooses_tokenizer=False, chooses_target_tokenizer=False
        )
        return job, open_schema(path)
    schema = None if TokenizerChoice.is_given(settings[Origin.TYPED]) else inherited
    return Preprocessing(
        settings, layout, chooses_tokenizer=not schema, chooses_target_tokenizer=True
    ), schema


def _require_replaceable(path: Path) -> None:
    storage.nearest_folder(path)
    if path.is_file():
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
def _with_corpus(
    settings: Settings, texts: Iterable[Any] | None, destination: Path
) -> Iterator[Settings]:
    """Puts `texts` in a file, since learning a vocabulary reads the corpus twice."""
    if texts is None:
        yield settings
        return
    file_flags = names_of([SourceOptions]) - {"skip_bad_records"}
    if isinstance(texts, str | os.PathLike) or file_flags & settings[Origin.TYPED].keys():
        raise UerError("Pass either an iterable of texts, or a file as corpus_path=..., not both.")
    with tempfile.TemporaryFile("w+", dir=storage.nearest_folder(destination)) as file:
        for text in texts:
            file.write(json.dumps(text if isinstance(text, dict) else {"text": text}) + "\n")
        file.seek(0)
        path = f"/dev/fd/{file.fileno()}"
        try:
            yield settings.with_layer(
                Origin.REQUIRED, {"corpus_path": path, "corpus_format": "jsonl"}
            )
        except UerError as error:
            message = str(error).replace(path, "the texts")
            raise type(error)(message.replace("the texts, line", "text")) from None
