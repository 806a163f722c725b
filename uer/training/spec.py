"""A run's settings, resolved and checked. Every rank builds the run from this alone."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from uer.data.dataset import Dataset
from uer.data.options import BatchOptions, DataOptions
from uer.distributed.placement import Placement
from uer.errors import UerError
from uer.model.architecture import Architecture
from uer.model.transfer import SourceModel
from uer.nn.embedder import without_dense_layers
from uer.nn.initialisation import InitOptions
from uer.optim.optimization import Optimization
from uer.optim.schedules import Schedule
from uer.plugins import PluginOptions
from uer.settings import Origin, Settings, values_of
from uer.training import options


class DatasetFile(NamedTuple):
    path: Path
    name: str
    """What messages call it: for a dataset that the run makes itself, its corpus."""

    def open(self) -> Dataset:
        return Dataset.open(self.path, self.name)


@dataclass(frozen=True)
class RunSpec:
    architecture: Architecture
    optimization: Optimization
    init: InitOptions
    budget: options.Budget
    schedule: Schedule
    batches: BatchOptions
    data: DataOptions
    compute: options.ComputeOptions
    output: options.OutputOptions
    reports: options.ReportOptions
    selection: options.SelectionOptions
    plugins: PluginOptions
    placement: Placement
    source: SourceModel | None
    settings: Settings
    datasets: tuple[DatasetFile, ...] = ()
    held_out: tuple[DatasetFile, ...] = ()
    notes: tuple[str, ...] = ()
    """Further lines for the plan."""
    is_ruled: bool = False
    """Whether `rule.py` chooses what the settings leave open, once the data is known."""

    @classmethod
    def of(cls, settings: Settings, placement: Placement, source: SourceModel | None) -> "RunSpec":
        """Still without its datasets."""
        return cls(
            Architecture(settings),
            Optimization(settings),
            settings.take(InitOptions),
            options.Budget.of(settings),
            settings.take(Schedule),
            settings.take(BatchOptions),
            settings.take(DataOptions),
            settings.take(options.ComputeOptions),
            settings.take(options.OutputOptions),
            settings.take(options.ReportOptions),
            settings.take(options.SelectionOptions),
            settings.take(PluginOptions),
            placement,
            source,
            settings,
        )

    def with_rule(self, values: dict[str, Any]) -> "RunSpec":
        ruled = self.of(self.settings.with_layer(Origin.RULE, values), self.placement, self.source)
        return replace(
            ruled, datasets=self.datasets, held_out=self.held_out, notes=self.notes, is_ruled=True
        )

    def __post_init__(self) -> None:
        objective = self.architecture.objective
        if self.source:
            self.source.require_compatible(self.architecture)
        if objective.examples_interact and self.batches.accumulation_steps > 1:
            raise UerError(
                f"The examples of --target {objective.name} interact, so accumulation would "
                f"shrink their pool from {self.update_size} to "
                f"{self.update_size // self.batches.accumulation_steps}. Raise --batch_size or "
                "--world_size instead; --activation_checkpointing saves memory."
            )

    @property
    def origins(self) -> dict[str, str]:
        """For each setting that was not left at its default, the layer that it came from."""
        return {name: origin.value for name, origin in self.settings.origins.items()}

    @property
    def update_size(self) -> int:
        """The examples in one update, over all micro-batches and processes."""
        return self.batches.update_size(self.placement.world_size)

    @property
    def decisive_values(self) -> dict[str, Any]:
        """The settings that decide the result. The others may change when a run resumes."""
        values = self.architecture.values | self.optimization.values
        return values | values_of(self.budget, self.schedule, self.selection, self.init) | {
            "seed": self.batches.seed,
            "dataset_weights": self.data.dataset_weights,
            "valid_fraction": self.data.valid_fraction,
        }  # fmt: skip

    @property
    def values(self) -> dict[str, Any]:
        others = values_of(self.batches, self.data, self.compute, self.output, self.reports)
        return self.decisive_values | others | {
            "dataset_path": [file.name for file in self.datasets],
            "pretrained_model_path": self.source and self.source.name,
            # An export goes back to the Hugging Face family that the weights came from.
            "family": self.source and self.source.settings.get("family"),
            "published": self.source and self.source.settings.get("published"),
            "embedder": self.source and without_dense_layers(self.source.settings.get("embedder")),
        }  # fmt: skip
