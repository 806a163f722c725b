"""A run's datasets: split into training and held-out examples, and mixed."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uer.data.batch import collate
from uer.data.dataset import Dataset
from uer.data.finished import repeats_text
from uer.data.holdout import hold_out
from uer.data.schema import Schema
from uer.data.stream import LoadedExamples, Stream
from uer.errors import UerError
from uer.training.spec import RunSpec

MOST_SAMPLED_TOKENS, SAMPLED_EXAMPLES = 2**22, 256


@dataclass
class HeldOut:
    name: str
    examples: LoadedExamples
    weight: float


class RunData:
    def __init__(
        self, spec: RunSpec, datasets: Sequence[Dataset], held_out: Sequence[Dataset]
    ) -> None:
        weights, first = spec.data.dataset_weights, datasets[0]
        if weights and len(weights) != len(datasets):
            raise UerError(
                f"--dataset_weights needs {len(datasets)} numbers, one for each dataset."
            )
        self.architecture, self.update_size = spec.architecture, spec.update_size
        self.schema = schema = _run_schema(spec, datasets)
        self.fingerprints = [dataset.fingerprint for dataset in datasets]
        self.held_out_fingerprints = [dataset.fingerprint for dataset in held_out]
        self.input_form = {
            "has_pairs": len(first.lines) == 2 * len(first.records),
            "columns": first.summary.get("columns", {}),
        }
        """A model stores this, so that prediction asks for the same input."""
        self.notes: list[str] = []

        fraction = 0 if held_out else spec.data.valid_fraction
        splits = [self._split(each.read_as(schema, first.name), fraction) for each in datasets]
        self.training = [training for training, _ in splits]
        weights = weights or [len(examples) for examples in self.training]
        self.stream = Stream(self.training, weights, spec.batches.seed)
        self.total_steps = spec.budget.steps(len(self.stream), spec.update_size)

        held = [(each, weight) for (_, each), weight in zip(splits, weights, strict=True) if each]
        for dataset in held_out:
            examples = self.architecture.examples(
                dataset.read_as(schema, first.name), training=False
            )
            held.append((examples, len(examples)))
        paths = [examples.builder.dataset.name for examples, _ in held]
        stems = [Path(path).stem for path in paths]
        names = stems if len(set(stems)) == len(stems) else paths
        self.held_out = [HeldOut(name, *each) for name, each in zip(names, held, strict=True)]

    @classmethod
    def open(cls, spec: RunSpec) -> "RunData":
        return cls(spec, [f.open() for f in spec.datasets], [f.open() for f in spec.held_out])

    @functools.cached_property
    def tokens_per_update(self) -> float:
        """An estimate, from the first examples."""
        sample = collate(self.stream.examples(range(SAMPLED_EXAMPLES), progress=0.0))
        return sample.token_count / SAMPLED_EXAMPLES * self.update_size

    def training_tokens(self) -> np.ndarray:
        """An even sample of the tokens that are not held out."""
        samples = []
        for examples in self.training:
            dataset = examples.builder.dataset
            places = dataset.lines.mapped(dataset.line_offsets)
            stride = len(places) * len(self.training) // MOST_SAMPLED_TOKENS + 1
            samples.append(dataset.tokens[places.members(np.arange(0, len(places), stride))])
        return np.concatenate(samples)

    def _split(
        self, dataset: Dataset, fraction: float | None
    ) -> tuple[LoadedExamples, LoadedExamples | None]:
        # The loader checks the whole first, since a split can cut one document into two.
        whole = self.architecture.examples(dataset, training=True)
        if repeats_text(dataset) and fraction != 0:
            cause = f"{dataset.name} repeats its text in several examples"
            if fraction is None:
                self.notes.append(f"{cause}, so none is held out; give --valid_dataset_path")
                return whole, None
            self.notes.append(f"{cause}, so held-out scores will be too good")
        training, held = hold_out(dataset, fraction)
        problem = "it is too small, or its documents too few"
        if held:
            try:
                examples = self.architecture.examples(training, training=True)
                return examples, self.architecture.examples(held, training=False)
            except UerError:
                problem = "so small a part of it cannot serve the target"
        if fraction:
            raise UerError(
                f"Cannot hold out {fraction:.0%} of {dataset.name}: {problem}. "
                "Change --valid_fraction, or give --valid_dataset_path."
            )
        if fraction is None:
            self.notes.append(f"nothing of {dataset.name} is held out: {problem}")
        return whole, None


def _run_schema(spec: RunSpec, datasets: Sequence[Dataset]) -> Schema:
    """The first dataset's tokenizers with any added tokens, and the labels of all datasets."""
    first = datasets[0].schema
    names = {
        column: sorted({name for d in datasets for name in d.schema.names.get(column, ())})
        for column in first.names
    }
    schema = Schema(first.tokenizer, first.own_target_tokenizer, names)
    if spec.source:
        schema = spec.source.schema_for(schema, datasets[0].name)
    return spec.architecture.objective.extended(schema)
