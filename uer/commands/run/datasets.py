"""A run's datasets: files that exist, and those that it makes of a corpus or of foreign files."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from uer.commands.preprocess import corpus_job
from uer.corpus.preprocessing import Preprocessing
from uer.data import finished
from uer.data.dataset import Dataset
from uer.data.loader import SequenceOptions
from uer.data.options import DataOptions
from uer.data.schema import Schema
from uer.errors import UerError
from uer.interop.conversion import Conversion, names_examples
from uer.interop.loading import flagged_tokenizer, tokenizer_flags
from uer.model.objective import TargetChoice
from uer.resources import sample_corpus
from uer.settings import Origin, Settings, names_of
from uer.text.choice import TargetTokenizerOptions, TokenizerChoice
from uer.training.options import OutputOptions
from uer.training.spec import DatasetFile, RunSpec

NAMING_FLAGS = ("spm_model_path", "vocab_path", "merges_path", "tokenizer", "do_lower_case")
SAMPLE_NOTE = (
    "no data was given, so this is a brief run on a bundled sample; "
    "give your own with --corpus_path or --dataset_path"
)


@dataclass(frozen=True)
class NamedDatasets:
    """What `--dataset_path` and `--valid_dataset_path` name. Only their headers are read."""

    training: list[Dataset | Conversion]
    held_out: list[Dataset | Conversion]
    is_sample: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        options, targets = settings.take(DataOptions), settings.take(TargetChoice).target
        has_corpus = bool(settings.given.get("corpus_path"))
        if has_corpus and options.dataset_path:
            raise UerError("Give --corpus_path or --dataset_path, not both.")
        return cls(
            _open_all(options.dataset_path, targets, apart=bool(options.dataset_weights)),
            _open_all(options.valid_dataset_path, targets, apart=False),
            is_sample=not (has_corpus or options.dataset_path),
        )

    @property
    def defaults(self) -> dict[str, Any]:
        return self.training[0].defaults if self.training else {}

    def required_length(self, settings: Settings) -> int | None:
        """That of the longest finished examples, if `--seq_length` is too short for them."""
        lengths = (d.defaults["seq_length"] for d in self.training if d.layout == finished.LAYOUT)
        longest = max(lengths, default=0)
        return longest if longest > settings.take(SequenceOptions).seq_length else None


def _open_all(paths: list[str], targets: list[str], apart: bool) -> list[Dataset | Conversion]:
    """Other tools' files are shards of one dataset, unless they are to be kept `apart`."""
    foreign = [*filter(names_examples, paths)]
    if apart or not foreign:
        return [Conversion([p], targets) if p in foreign else Dataset.open(p) for p in paths]
    return [*(Dataset.open(p) for p in paths if p not in foreign), Conversion(foreign, targets)]


class Input(NamedTuple):
    """A dataset or the job that makes one, and where every rank will find it."""

    origin: Dataset | Conversion | Preprocessing
    file: DatasetFile
    schema: Schema | None = None
    """The finished tokenizers for a job. Held-out data gets those of the training data instead."""
    resumes: bool = False
    """Whether the command is being read as the run that is already at its output path."""


@dataclass(frozen=True)
class Inputs:
    named: NamedDatasets
    training: list[Input]
    held_out: list[Input]
    used_flags: set[str]

    @classmethod
    def of(cls, named: NamedDatasets, settings: Settings, spec: RunSpec, used: set[str]) -> Self:
        """`used` are the tokenizer flags that the source model has already taken."""
        inherited, used = spec.source.schema if spec.source else None, set(used)
        layout = spec.architecture.objective.layout
        if named.training and named.training[0].layout != finished.LAYOUT:
            layout = named.training[0].layout
        training: list[tuple[Any, Schema | None]] = []
        if named.is_sample:
            sample = {"corpus_path": str(sample_corpus(layout))}
            settings = settings.extended(Origin.COMMAND, sample)
        if not named.training:
            training.append(corpus_job(settings, layout, inherited))
            used |= training[0][0].used_flags

        ours = next((each for each in named.training if isinstance(each, Dataset)), None)
        for each in named.training:
            schema = None
            if isinstance(each, Conversion):
                schema = schema_of_ids(each, settings, ours.schema if ours else inherited)
                used |= tokenizer_flags(settings)
                used |= names_of([TargetTokenizerOptions]) if each.layout == "parallel" else set()
            training.append((each, schema))
        if ours:
            used |= _confirm_tokenizers(settings, ours, used)

        held_out: list[Any] = list(named.held_out)
        if spec.data.valid_corpus_path:
            corpus = settings.with_layer(
                Origin.REQUIRED, {"corpus_path": spec.data.valid_corpus_path}
            )
            held_out.append(
                Preprocessing(
                    corpus, layout, chooses_tokenizer=False, chooses_target_tokenizer=False
                )
            )
            used |= held_out[-1].used_flags

        output = settings.take(OutputOptions).output_model_path
        resumes = settings.has_layer(Origin.RESUMED)
        return cls(
            named,
            [
                Input(each, _file(each, f"{output}.dataset", i), schema, resumes)
                for i, (each, schema) in enumerate(training)
            ],
            [
                Input(each, _file(each, f"{output}.valid", i), None, resumes)
                for i, each in enumerate(held_out)
            ],
            used,
        )


def _file(origin: Dataset | Conversion | Preprocessing, stem: str, index: int) -> DatasetFile:
    path = origin.name if isinstance(origin, Dataset) else f"{stem}{index or ''}.pt"
    return DatasetFile(Path(path), origin.name)


def schema_of_ids(files: Conversion, settings: Settings, known: Schema | None) -> Schema:
    """For files of bare ids: what the flags name, or else what a model or a dataset has."""
    tokenizer = flagged_tokenizer(settings)
    if known and (tokenizer is None or tokenizer.has_vocabulary_of(known.tokenizer)):
        tokenizer = known.tokenizer.without_added()
    if tokenizer is None:
        raise UerError(
            f"{files.name} holds ids but no vocabulary. "
            "Give the one it was made with as --vocab_path."
        )
    if files.layout != "parallel":
        return Schema(tokenizer)
    if (choice := TokenizerChoice.of_target(settings)) and choice.files:
        return Schema(tokenizer, choice.build(()))
    return Schema(tokenizer, known.own_target_tokenizer if known else None)


def _confirm_tokenizers(settings: Settings, dataset: Dataset, used: Collection[str]) -> set[str]:
    """A dataset has its tokenizers, so flags that name them may only agree. Returns those typed."""
    given, needless = {k: v for k, v in settings.given.items() if k not in used}, set()
    for side, own in (("", dataset.schema.tokenizer), ("tgt_", dataset.schema.target_tokenizer)):
        named = {name: given[side + name] for name in NAMING_FLAGS if side + name in given}
        flagged = flagged_tokenizer(Settings(named))
        if flagged and not flagged.has_vocabulary_of(own):
            raise UerError(
                f"{dataset.name} was made with another vocabulary ({own.description()}). Leave "
                f"out --{side}{next(iter(named))}, or preprocess the corpus again with it."
            )
        for name in (side + name for name in named if side + name in settings[Origin.TYPED]):
            needless.add(name)
            message = (
                f"--{name} is not needed: {dataset.name} has its tokenizer ({own.description()})."
            )
            warnings.warn(message, stacklevel=2)
    return needless
