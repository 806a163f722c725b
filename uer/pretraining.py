"""`uer.pretrain`: from settings to a trained model."""

import contextlib
import functools
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uer.catalogue import (
    ConfigOptions,
    Sections,
    component_sections,
    read_settings,
    require_known,
    sections,
)
from uer.config import Settings, option
from uer.data import storage
from uer.data.dataset import Dataset
from uer.data.loader import SequenceOptions
from uer.data.ranges import derive_seed
from uer.errors import UerError
from uer.model import Model
from uer.opening import open_model
from uer.optim.clipping import Clipping
from uer.optim.schedules import Schedule
from uer.plugins import PluginOptions, load_plugins, plugins_for_children
from uer.preprocessing import Preprocessing, corpus_sections
from uer.registry import ENCODERS, OPTIMIZERS, TARGETS
from uer.resources import read_config, sample_corpus
from uer.training.architecture import EncoderChoice, Objective, TargetChoice
from uer.training.budget import BatchOptions, Budget
from uer.training.compute import ComputeOptions
from uer.training.data import DataOptions
from uer.training.launch import launch
from uer.training.output import OutputOptions
from uer.training.placement import LaunchOptions, place
from uer.training.run import ReportOptions, Run, RunOptions
from uer.training.session import train
from uer.training.updater import OptimizerOptions
from uer.training.world import World

SAMPLE_SETTINGS = {"total_steps": 30, "batch_size": 8, "seq_length": 64, "report_steps": 10}


@dataclass
class StartOptions:
    """Starting point"""

    pretrained_model_path: str | None = option(
        None, "a model to continue, which supplies the architecture and the tokenizer"
    )


def pretrain_sections() -> Sections:
    return [
        *sections(DataOptions, ConfigOptions, StartOptions, PluginOptions, OutputOptions),
        *sections(Budget, BatchOptions, SequenceOptions, LaunchOptions, ComputeOptions),
        *sections(ReportOptions, Schedule, Clipping, OptimizerOptions),
        *component_sections(OPTIMIZERS),
        *sections(TargetChoice),
        *component_sections(TARGETS),
        *sections(EncoderChoice),
        *component_sections(ENCODERS),
        *corpus_sections(),
    ]


def pretrain(**typed: Any) -> Model | None:
    """Trains, or resumes, and returns the model. Keywords are the flags of `pretrain.py`.

    On a machine that does not run rank 0, the result is None.
    """
    settings = read_settings(typed)
    require_known(settings, pretrain_sections())
    return run_with(settings)


def run_with(settings: Settings) -> Model | None:
    source_path = settings.take(StartOptions).pretrained_model_path
    source = open_model(source_path, settings) if source_path else None
    data = settings.take(DataOptions)
    has_corpus = bool((settings.config | settings.typed).get("corpus_path"))
    if has_corpus and data.dataset_path:
        raise UerError("Give --corpus_path or --dataset_path, not both.")
    datasets = [Dataset.open(path) for path in data.dataset_path]
    settings.fallbacks |= source.inherited() if source else {}
    settings.fallbacks |= datasets[0].content["defaults"] if datasets else {}
    uses_sample = not (datasets or has_corpus)
    notes = [_use_sample(settings, tiny=source is None)] if uses_sample else []

    placement = place(settings.take(LaunchOptions), may_use_cpu=uses_sample)
    options = RunOptions(settings, placement.world_size, source)
    objective = options.architecture.objective
    schema = source.schema if source else None
    job = None if datasets else Preprocessing(settings, objective.layout, schema)
    chosen = f"--target {objective.name} on the {options.architecture.encoder_name} encoder"
    if unused := settings.reject_unused(f"{chosen}{'' if job else ' and a finished dataset'}"):
        notes.append(f"the config file's {', '.join(unused)} do not apply to {chosen}")

    cache = Path(f"{options.output.output_model_path}.dataset.pt")
    signature = job.signature() if job else None
    cached = _cached(cache, signature)
    if job:
        datasets = [cached or job.build(cache, options.reports.quiet)]
        datasets[0].name = ", ".join(job.source.corpus_path)
    run = Run(options, datasets, [Dataset.open(path) for path in data.valid_dataset_path])
    plugins = plugins_for_children(run.classes, "world_size") if placement.spawns else []
    if source_path and run.output.owns(Path(source_path)):
        raise UerError(f"The run would replace {source_path}. Choose another --output_model_path.")
    start = run.output.survey()
    # Other machines cannot know that the run is finished unless rank 0 tells them.
    if not start.finished or len(placement.ranks) < placement.world_size:
        if job and not cached:
            storage.save(cache, "dataset", datasets[0].content | {"signature": signature})
        work: Any = functools.partial(train, run, notes=notes)
        if placement.spawns:
            paths, names = data.dataset_path or [str(cache)], [each.name for each in datasets]
            work = _Rebuilt(options.values, paths, names, source_path, settings, plugins, notes)
        launch(placement, work)
    if 0 not in placement.ranks:
        return None
    if start.finished and not options.reports.quiet:
        print(f"This run is already finished: {run.output.final}")
    return Model(open_model(str(run.output.final)), placement.device_type)


def _use_sample(settings: Settings, tiny: bool) -> str:
    sample = sample_corpus(Objective(settings).layout)
    preset = read_config("bert/tiny") if tiny and not settings.config else {}
    name = "-".join(settings.take(TargetChoice).target)
    # Each trial gets a folder of its own, so that trying another flag is never refused.
    folder = (
        f"out/sample-{name}-{derive_seed(sorted(map(str, settings.typed.items()))) % 16**6:06x}"
    )
    settings.fallbacks |= preset | SAMPLE_SETTINGS
    settings.fallbacks |= {"corpus_path": str(sample), "output_model_path": f"{folder}/model.bin"}
    return (
        "no data was given, so this is a brief run on a bundled sample; "
        "give your own with --corpus_path or --dataset_path"
    )


def _cached(path: Path, signature: str | None) -> Dataset | None:
    with contextlib.suppress(UerError):
        if signature and (dataset := Dataset.open(path)).content.get("signature") == signature:
            return dataset
    return None


@dataclass
class _Rebuilt:
    """A run as plain values, from which a spawned process builds it again."""

    values: dict[str, Any]
    dataset_paths: list[str]
    dataset_names: list[str]
    source_path: str | None
    given: Settings
    plugins: list[str]
    notes: list[str]

    def __call__(self, world: World, stop: threading.Event) -> None:
        load_plugins(self.plugins)
        source = open_model(self.source_path, self.given) if self.source_path else None
        options = RunOptions(Settings(self.values), world.size, source)
        named = zip(self.dataset_paths, self.dataset_names, strict=True)
        datasets = [Dataset(storage.load(path, "dataset"), name) for path, name in named]
        valid = [Dataset.open(path) for path in options.data.valid_dataset_path]
        train(Run(options, datasets, valid), world, stop, self.notes)
