"""From settings to a checked run, and from there to its processes."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uer import storage
from uer.data import finished
from uer.data.dataset import Dataset
from uer.data.loader import SequenceOptions
from uer.data.ranges import derive_seed
from uer.distributed.launch import launch
from uer.distributed.placement import LaunchOptions, place
from uer.distributed.world import World
from uer.errors import UerError
from uer.inference.model import Model
from uer.interop.conversion import Conversion, names_examples
from uer.interop.loading import confirm_tokenizers, open_model, schema_of_ids
from uer.model.architecture import Objective, TargetChoice
from uer.model.model_file import ModelFile
from uer.plugins import PluginOptions, load_plugins, plugins_for_children
from uer.preprocessing import Preprocessing
from uer.resources import read_config, sample_corpus
from uer.settings import Settings, option
from uer.training.data import DataOptions
from uer.training.run import Run, RunOptions
from uer.training.session import train

SAMPLE_SETTINGS = {"total_steps": 30, "batch_size": 8, "seq_length": 64, "report_steps": 10}


@dataclass
class StartOptions:
    """Starting point"""

    pretrained_model_path: str | None = option(
        None,
        "a model to continue, which supplies the architecture and the tokenizer: one of UER's, "
        "a Hugging Face folder or hub name, or a UER-py checkpoint",
    )


def open_source(settings: Settings) -> ModelFile | None:
    path = settings.take(StartOptions).pretrained_model_path
    if path is None:
        return None
    return dataclasses.replace(
        open_model(path, settings), lineage=settings.fallbacks.get("lineage")
    )


@dataclass
class DataFile:
    """A dataset, and the path at which other processes can open it."""

    dataset: Dataset
    path: Path
    unsaved: dict[str, Any] | None = None

    @property
    def layout(self) -> str:
        return self.dataset.layout

    @property
    def defaults(self) -> dict[str, Any]:
        return self.dataset.content["defaults"]

    @classmethod
    def open(cls, path: str) -> "DataFile":
        return cls(Dataset.open(path), Path(path))

    @classmethod
    def made_by(cls, job: Preprocessing | Conversion, path: Path, quiet: bool) -> "DataFile":
        """The dataset that an earlier run left at `path` if it is still right, else a new one."""
        signature = job.signature()
        with contextlib.suppress(UerError):
            content = storage.load(path, "dataset")
            if signature and content.get("signature") == signature:
                return cls(Dataset(content, job.name), path)
        dataset = job.build(path, quiet)
        return cls(dataset, path, dataset.content | {"signature": signature})

    def save(self) -> None:
        if self.unsaved:
            storage.save(self.path, "dataset", self.unsaved)


def open_data(paths: list[str], apart: bool, for_lm: bool) -> list[DataFile | Conversion]:
    """Other tools' files are shards of one dataset, unless they are to be kept `apart`."""
    foreign = [*filter(names_examples, paths)]
    if apart or not foreign:
        return [Conversion([p], for_lm) if p in foreign else DataFile.open(p) for p in paths]
    return [*(DataFile.open(p) for p in paths if p not in foreign), Conversion(foreign, for_lm)]


class Prepared:
    """A run that has passed every check that needs no training. Nothing is written yet."""

    def __init__(
        self, settings: Settings, source: ModelFile | None, data_of: "Prepared | None" = None
    ) -> None:
        self.settings, self.notes = settings, list[str]()
        data = settings.take(DataOptions)
        has_corpus = bool((settings.config | settings.typed).get("corpus_path"))
        if has_corpus and data.dataset_path:
            raise UerError("Give --corpus_path or --dataset_path, not both.")
        inherited = source.inherited() if source else {}
        wanted = Settings(inherited | settings.fallbacks | settings.config | settings.typed)
        for_lm = "lm" in wanted.take(TargetChoice).target
        inputs: list[DataFile | Conversion] = (
            [*data_of.files]
            if data_of
            else open_data(data.dataset_path, bool(data.dataset_weights), for_lm)
        )
        settings.fallbacks = inherited | (inputs[0].defaults if inputs else {}) | settings.fallbacks
        self._fit_finished_examples(inputs)
        uses_sample = not (data.dataset_path or has_corpus)
        if uses_sample:
            self._use_sample(tiny=source is None)

        self.placement = place(settings.take(LaunchOptions), may_use_cpu=uses_sample)
        options = RunOptions(settings, self.placement.world_size, source)
        self.files: list[DataFile] = data_of.files if data_of else []
        self.valid_files: list[DataFile] = data_of.valid_files if data_of else []
        if data_of is None:
            self._read_data(options, inputs, open_data(data.valid_dataset_path, False, for_lm))
        datasets, valid = (
            [file.dataset for file in each] for each in (self.files, self.valid_files)
        )
        self.run = Run(options, datasets, valid)
        self.plugins, self.was_signalled = settings.take(PluginOptions).plugin, False
        if self.placement.spawns:
            self.plugins += plugins_for_children(self.run.classes, "world_size")
        if source and self.run.output.owns(Path(source.name)):
            raise UerError(
                f"The run would replace {source.name}. Choose another --output_model_path."
            )

    def _use_sample(self, tiny: bool) -> None:
        settings = self.settings
        sample = sample_corpus(Objective(settings).layout)
        preset = read_config("bert/tiny") if tiny and "hidden_size" not in settings.config else {}
        name = "-".join(settings.take(TargetChoice).target)
        # Each trial gets a folder of its own, so that trying another flag is never refused.
        mark = derive_seed(sorted(map(str, settings.typed.items()))) % 16**6
        output = f"out/sample-{name}-{mark:06x}/model.bin"
        settings.fallbacks |= preset | SAMPLE_SETTINGS
        settings.fallbacks |= {"corpus_path": str(sample), "output_model_path": output}
        self.notes.append(
            "no data was given, so this is a brief run on a bundled sample; "
            "give your own with --corpus_path or --dataset_path"
        )

    def _fit_finished_examples(self, inputs: list[DataFile | Conversion]) -> None:
        lengths = [each.defaults["seq_length"] for each in inputs if each.layout == finished.LAYOUT]
        if lengths and max(lengths) > self.settings.take(SequenceOptions).seq_length:
            self.settings.typed["seq_length"] = max(lengths)
            self.notes.append(f"finished examples cannot be cut, so --seq_length is {max(lengths)}")

    def _read_data(
        self,
        options: RunOptions,
        inputs: list[DataFile | Conversion],
        valid_inputs: list[DataFile | Conversion],
    ) -> None:
        """Settings are judged first, since a corpus can take hours."""
        architecture, valid_corpus = options.architecture, options.data.valid_corpus_path
        has_layout = inputs and inputs[0].layout != finished.LAYOUT
        layout = inputs[0].layout if has_layout else architecture.objective.layout
        schema = options.source.schema if options.source else None
        job = None if inputs else Preprocessing(self.settings, layout, schema)
        datasets = [each.dataset for each in inputs if isinstance(each, DataFile)]
        for each in inputs:
            if isinstance(each, Conversion):
                known = datasets[0].schema if datasets else schema
                each.schema = schema_of_ids(self.settings, known, each.name, each.layout)
        if datasets:
            confirm_tokenizers(self.settings, datasets[0])
        valid_job = (
            Preprocessing.held_out(self.settings, layout, valid_corpus) if valid_corpus else None
        )
        chosen = (
            f"--target {architecture.objective.name} on the {architecture.encoder_name} encoder"
        )
        if unused := self.settings.reject_unused(
            chosen + ("" if job else " and a finished dataset")
        ):
            self.notes.append(f"these config keys do not apply here: {', '.join(unused)}")

        output, quiet = options.output.output_model_path, options.reports.quiet

        def made(
            jobs: Sequence[DataFile | Conversion | Preprocessing], role: str
        ) -> list[DataFile]:
            return [
                each
                if isinstance(each, DataFile)
                else DataFile.made_by(each, Path(f"{output}.{role}{index or ''}.pt"), quiet)
                for index, each in enumerate(jobs)
            ]

        self.files = made([job] if job else inputs, "dataset")
        valid_jobs = [*valid_inputs, *filter(None, [valid_job])]
        for held in valid_jobs:
            if not isinstance(held, DataFile):
                held.schema = self.files[0].dataset.schema
        self.valid_files = made(valid_jobs, "valid")
        for file in (*self.files, *self.valid_files):
            left_out = file.dataset.summary["left_out"].items()
            self.notes += [f"{file.dataset.name}: left out {n:,} {what}" for what, n in left_out]

    def execute(self) -> Model | None:
        """Trains what is left to train. The result is None on a machine without rank 0."""
        run, placement = self.run, self.placement
        start = run.output.survey()
        # Other machines cannot know that the run is finished unless rank 0 tells them.
        if not start.finished or len(placement.ranks) < placement.world_size:
            for file in (*self.files, *self.valid_files):
                file.save()
                file.unsaved = None
            in_place = functools.partial(train, run, notes=self.notes)
            self.was_signalled = launch(placement, _Rebuilt(self) if placement.spawns else in_place)
        if 0 not in placement.ranks:
            return None
        if start.finished and not run.options.reports.quiet:
            print(f"This run is already finished: {run.output.final}")
        return Model(ModelFile.open(run.output.final), placement.device_type)


class _Rebuilt:
    """A run as plain values, from which a spawned process builds it again."""

    def __init__(self, prepared: Prepared) -> None:
        self.given, self.values = prepared.settings, prepared.run.options.values
        self.plugins, self.notes = prepared.plugins, prepared.notes
        both = prepared.files, prepared.valid_files
        self.files = [[(file.path, file.dataset.name) for file in files] for files in both]

    def __call__(self, world: World, stop: threading.Event) -> None:
        load_plugins(self.plugins)
        options = RunOptions(Settings(self.values), world.size, open_source(self.given))
        datasets, valid = (
            [Dataset(storage.load(path, "dataset"), name) for path, name in files]
            for files in self.files
        )
        train(Run(options, datasets, valid), world, stop, self.notes)
