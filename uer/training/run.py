"""All that one training run needs, resolved and checked before any process starts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from uer.data.batch import collate
from uer.data.dataset import Dataset
from uer.errors import UerError
from uer.model.architecture import Architecture
from uer.model.model_file import ModelFile, Transfer, continue_from
from uer.model.network import Network
from uer.nn.initialisation import InitOptions, start_heads, start_layers
from uer.optim.schedules import Schedule
from uer.plugins import outside, source_digest
from uer.settings import Settings, option, values_of
from uer.training.budget import BatchOptions, Budget
from uer.training.compute import ComputeOptions
from uer.training.data import DataOptions, RunData, joint_schema
from uer.training.output import Output, OutputOptions
from uer.training.updater import Optimization

SAMPLED_EXAMPLES = 256


@dataclass
class ReportOptions:
    """Reports"""

    report_steps: int | None = option(
        None, "report every so many steps; by default every 100, or after 30 seconds", minimum=1
    )
    eval_steps: int | None = option(
        None, "score held-out data every so many steps; by default each tenth or 1,000", minimum=1
    )
    eval_epochs: float | None = option(None, "or every so many epochs", minimum=1e-9)
    quiet: bool = option(False, "write the logs, but print nothing")


@dataclass
class SelectionOptions:
    """The best model"""

    best_metric: str = option(
        "loss", "the held-out figure that picks it; losses and perplexity should fall, others rise"
    )
    final_model: Literal["last", "best"] = option("last", "which becomes --output_model_path")


class RunOptions:
    """What can be settled without the data."""

    def __init__(self, settings: Settings, world_size: int, source: ModelFile | None) -> None:
        self.source, self.world_size = source, world_size
        self.architecture = Architecture(settings)
        self.optimization = Optimization(settings)
        self.budget = Budget.of(settings)
        self.schedule, self.batches = settings.take(Schedule), settings.take(BatchOptions)
        self.data, self.compute = settings.take(DataOptions), settings.take(ComputeOptions)
        self.output, self.reports = settings.take(OutputOptions), settings.take(ReportOptions)
        self.selection, self.start = settings.take(SelectionOptions), settings.take(InitOptions)
        self.update_size = self.batches.update_size(world_size)
        if source:
            source.require_compatible(self.architecture)
        if self.architecture.objective.examples_interact and self.batches.accumulation_steps > 1:
            raise UerError(
                f"The examples of --target {self.architecture.objective.name} interact, so "
                f"accumulation would shrink their pool from {self.update_size} to "
                f"{self.batches.batch_size * world_size}. Raise --batch_size or --world_size "
                "instead; --activation_checkpointing saves memory."
            )

    @property
    def decisive(self) -> dict[str, Any]:
        """The settings that decide the result. The others may change when a run resumes."""
        values = self.architecture.values | self.optimization.values
        values |= values_of(self.budget, self.schedule, self.selection, self.start) | {
            "seed": self.batches.seed
        }
        return values | {
            "dataset_weights": self.data.dataset_weights,
            "valid_fraction": self.data.valid_fraction,
        }

    @property
    def values(self) -> dict[str, Any]:
        others = (self.batches, self.data, self.compute, self.output, self.reports)
        # An export goes back to the Hugging Face family that the weights came from.
        family = self.source.settings.get("family") if self.source else None
        return self.decisive | values_of(*others) | {"family": family}


class Run:
    def __init__(
        self, options: RunOptions, datasets: Sequence[Dataset], valid: Sequence[Dataset]
    ) -> None:
        self.options, architecture, source = options, options.architecture, options.source
        schema = joint_schema(datasets)
        if source:
            schema = source.schema_for(schema, datasets[0].name)
        self.schema = architecture.objective.extended(schema)
        self.data = RunData(
            datasets, valid, options.data, architecture, self.schema, options.batches.seed
        )
        self.total_steps = options.budget.steps(len(self.data.stream), options.update_size)
        self.classes = [*architecture.classes, options.optimization.factory, type(schema.tokenizer)]
        self.inputs = {
            "dataset_path": [dataset.name for dataset in datasets],
            "has_pairs": len(datasets[0].lines) == 2 * len(datasets[0].records),
            "columns": datasets[0].summary.get("columns", {}),
            "pretrained_model_path": source.name if source else None,
        }
        decisive = options.decisive | {
            "batch_size x accumulation_steps x world_size": options.update_size,
            "the training data": self.data.fingerprints,
            "the held-out data": self.data.valid_fingerprints,
            "the pretrained model": source and source.fingerprint,
        }
        plugins = sorted({source_digest(each) for each in outside(self.classes)})
        self.output = Output(options.output, {"settings": decisive, "plugins": plugins})

    @functools.cached_property
    def tokens_per_update(self) -> float:
        """An estimate, from the first examples."""
        sample = collate(self.data.stream.examples(range(SAMPLED_EXAMPLES), progress=0.0))
        return sample.token_count / SAMPLED_EXAMPLES * self.options.update_size

    def new_network(self) -> tuple[Network, Transfer | None]:
        """With the same weights in every process."""
        torch.manual_seed(self.options.batches.seed % 2**64)
        if self.options.source:
            return continue_from(self.options.source, self.options.architecture, self.schema)
        architecture = self.options.architecture
        if self.options.start.init == "bert":
            return architecture.network(self.schema), None
        # The encoder comes first, since a Loss may copy it.
        encoder = architecture.new_encoder(self.schema)
        start_layers(encoder)
        network = architecture.network(self.schema, encoder)
        start_heads(network.loss, self.data.training_tokens(), len(self.schema.tokenizer))
        return network, None
