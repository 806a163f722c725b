"""The second call: makes the datasets, and runs every check that needs no training."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from uer import storage
from uer.commands.run.datasets import SAMPLE_NOTE, Input, Inputs
from uer.data.dataset import Dataset
from uer.data.schema import Schema
from uer.errors import UerError
from uer.model.model_file import ModelFile
from uer.model.transfer import SourceModel
from uer.plugins import plugins_for_children
from uer.training.checkpoints import Found, RunFiles
from uer.training.data import RunData
from uer.training.identity import Identity, component_classes
from uer.training.spec import RunSpec


class DatasetStore:
    """Makes each dataset once, and holds it in scratch files until every check has passed."""

    def __init__(self) -> None:
        self._made: dict[tuple[Path, str], Dataset] = {}
        self._unsaved: dict[Path, dict[str, Any]] = {}

    def get(self, input: Input, schema: Schema | None, quiet: bool) -> Dataset:
        if isinstance(input.origin, Dataset):
            return input.origin
        job: Any = input.origin
        path, signature = input.file.path, job.signature(schema)
        self._unsaved.pop(path, None)
        # An earlier run may have left it, or an earlier stage of this command saved it.
        with contextlib.suppress(UerError):
            stored = input.file.open()
            if job.is_repeatable and stored.content.get("signature") == signature:
                return stored
        if (path, signature) not in self._made:
            self._made[path, signature] = job.build(schema, path, quiet)
        dataset = self._made[path, signature]
        self._unsaved[path] = dataset.content | {"signature": signature}
        return dataset

    def save(self) -> None:
        for path, content in self._unsaved.items():
            storage.save(path, "dataset", content)
        self._made.clear()
        self._unsaved.clear()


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
    quiet = spec.reports.quiet
    training = [store.get(each, each.schema, quiet) for each in inputs.training]
    held_out = [store.get(each, training[0].schema, quiet) for each in inputs.held_out]
    notes = [SAMPLE_NOTE] if inputs.named.is_sample else []
    for dataset in (*training, *held_out):
        left_out = dataset.summary["left_out"].items()
        notes += [f"{dataset.name}: left out {count:,} {what}" for what, count in left_out]
    spec = dataclasses.replace(
        spec,
        datasets=tuple(each.file for each in inputs.training),
        held_out=tuple(each.file for each in inputs.held_out),
        notes=(*notes, *spec.notes),
    )

    data = RunData(spec, training, held_out)
    plugins = list(spec.plugins.plugin)
    if spec.placement.spawns:
        plugins += plugins_for_children(component_classes(spec, data), "world_size")
    files = RunFiles(spec, Identity.of(spec, data))
    if spec.source and files.owns(Path(spec.source.name)):
        raise UerError(
            f"The run would replace {spec.source.name}. Choose another --output_model_path."
        )
    return Prepared(spec, inputs, data.schema, files.survey(), plugins)


def _read_weights(path: str) -> dict[str, Tensor]:
    return ModelFile.open(path).weights
