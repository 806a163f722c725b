"""The second call: makes the datasets, and runs every check that needs no training."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from uer import storage
from uer.commands.run.datasets import SAMPLE_NOTE, Input, Inputs
from uer.corpus.preprocessing import Preprocessing
from uer.data.dataset import Dataset
from uer.data.schema import Schema
from uer.errors import UerError
from uer.model.model_file import ModelFile
from uer.model.transfer import SourceModel
from uer.plugins import plugins_for_children
from uer.storage.watching import blaming_damage
from uer.training import rule
from uer.training.checkpoints import Found, RunFiles
from uer.training.data import RunData
from uer.training.identity import Identity, component_classes
from uer.training.spec import RunSpec

LOST_WHITESPACE = (
    "release 0.1.0 made it without line breaks and indentation, so joined lines run together; "
    "preprocess the corpus again for a new run"
)


class DatasetStore:
    """Makes each dataset once, and holds it in scratch files until every check has passed."""

    def __init__(self) -> None:
        self._made: dict[tuple[Path, str], Dataset] = {}
        self.unsaved: dict[Path, dict[str, Any]] = {}

    def get(self, input: Input, schema: Schema | None, quiet: bool) -> Dataset:
        if isinstance(input.origin, Dataset):
            return input.origin
        job: Any = input.origin
        path, signature = input.file.path, job.signature(schema)
        self.unsaved.pop(path, None)
        # An earlier run may have left it, or an earlier stage of this command saved it.
        with contextlib.suppress(UerError):
            stored = input.file.open()
            if _is_reusable(stored, input, schema, quiet):
                return stored
        if (path, signature) not in self._made:
            _require_made_by_a_run(path)
            self._made[path, signature] = job.build(schema, path, quiet)
        dataset = self._made[path, signature]
        self.unsaved[path] = dataset.content | {"signature": signature}
        return dataset

    def save(self) -> None:
        for path, content in self.unsaved.items():
            storage.save(path, "dataset", content)
        self._made.clear()
        self.unsaved.clear()


def _is_reusable(stored: Dataset, input: Input, schema: Schema | None, quiet: bool) -> bool:
    job: Any = input.origin
    signature = stored.content.get("signature") or ""
    is_same = job.is_repeatable and signature == job.signature(schema, like=signature)
    if stored.content["format"] > 1:
        return is_same
    # Format 1 lost whitespace and references, so it serves only the run that began with it.
    if not input.resumes:
        return False
    return is_same or (
        isinstance(job, Preprocessing)
        and job.reproduces_format_1(stored, schema, input.file.path, quiet)
    )


class Prepared(NamedTuple):
    """A run that is ready to launch. Nothing has been written for it yet."""

    spec: RunSpec
    inputs: Inputs
    schema: Schema
    found: Found
    plugins: list[str]
    """What spawned processes must import."""

    def as_source(self) -> SourceModel:
        """The model that the run will leave, for the next stage to start from."""
        path = self.spec.output.output_model_path
        read_weights = functools.partial(_read_weights, path)
        return SourceModel(path, self.spec.values, self.schema, self.found.run_id, read_weights)


def prepare(spec: RunSpec, inputs: Inputs, store: DatasetStore) -> Prepared:
    _require_room_for_weights(spec)
    quiet = spec.reports.quiet
    training = [store.get(each, each.schema, quiet) for each in inputs.training]
    held_out = [store.get(each, training[0].schema, quiet) for each in inputs.held_out]
    notes = [SAMPLE_NOTE] if inputs.named.is_sample else []
    for dataset in (*training, *held_out):
        left_out = dataset.summary["left_out"].items()
        notes += [f"{dataset.name}: left out {count:,} {what}" for what, count in left_out]
        if dataset.lacks_whitespace:
            notes.append(f"{dataset.name}: {LOST_WHITESPACE}")
    spec = dataclasses.replace(
        spec,
        datasets=tuple(each.file for each in inputs.training),
        held_out=tuple(each.file for each in inputs.held_out),
        notes=(*notes, *spec.notes),
    )

    given = [
        each.file.path
        for each in (*inputs.training, *inputs.held_out)
        if isinstance(each.origin, Dataset)
    ]
    for path in given:
        if any(path.resolve() == unsaved.resolve() for unsaved in store.unsaved):
            raise UerError(f"The run would replace {path}. Choose another --output_model_path.")
    with blaming_damage(given):
        data = RunData(spec, training, held_out)
        data.require_labels()
        if spec.is_ruled:
            spec = spec.with_rule(rule.ruled_defaults(spec, data))
            spec = dataclasses.replace(spec, notes=(*spec.notes, *rule.notes(spec, data)))
    plugins = list(spec.plugins.plugin)
    if spec.placement.spawns:
        plugins += plugins_for_children(component_classes(spec, data), "world_size")
    files = RunFiles(spec, Identity.of(spec, data))
    return Prepared(spec, inputs, data.schema, files.survey(), plugins)


def _require_room_for_weights(spec: RunSpec) -> None:
    """Linux grants any amount of memory, and later kills the process that fills it."""
    sizes = spec.architecture.style
    layers = 1 if sizes.parameter_sharing else sizes.layers_num
    # Four bytes for each weight, of which a layer of any kind has at least two square matrices.
    least = 4 * layers * 2 * sizes.hidden_size**2
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if least > memory:
        raise UerError(
            f"The model's weights take over {least / 1e9:,.0f} GB, and this machine has "
            f"{memory / 1e9:,.0f} GB of memory. Lower --hidden_size or --layers_num."
        )


def _require_made_by_a_run(path: Path) -> None:
    try:
        if not path.exists() or "signature" in storage.load(path, "dataset"):
            return
    except storage.Damaged:
        return
    except UerError:
        pass
    raise UerError(
        f"The run keeps its dataset at {path}, but another file is there. "
        "Choose another --output_model_path, or move that file."
    )


def _read_weights(path: str) -> dict[str, Tensor]:
    return ModelFile.open(path).weights
