"""A run's datasets: split into training and held-out examples, and mixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uer.data.dataset import Dataset
from uer.data.finished import repeats_text
from uer.data.holdout import hold_out
from uer.data.schema import Schema
from uer.data.stream import LoadedExamples, Stream
from uer.errors import UerError
from uer.model.architecture import Architecture
from uer.settings import option

MOST_SAMPLED_TOKENS = 2**22


@dataclass
class DataOptions:
    """Data"""

    dataset_path: list[str] = option(
        [], "one dataset from preprocess.py, or several to mix; or UER-py's, or BERT's TFRecords"
    )
    dataset_weights: list[float] = option(
        [], "each dataset's share of the examples; by default its size", minimum=1e-9
    )
    valid_dataset_path: list[str] = option([], "held-out datasets")
    valid_corpus_path: list[str] = option([], "or a held-out corpus, preprocessed like the data")
    valid_fraction: float | None = option(
        None,
        "hold out this share of whole documents; by default 2%, at most 100,000 tokens",
        minimum=0,
        maximum=0.5,
    )

    def __post_init__(self) -> None:
        if (self.valid_dataset_path or self.valid_corpus_path) and self.valid_fraction:
            raise UerError("Give held-out data or --valid_fraction, not both.")


@dataclass
class HeldOut:
    name: str
    examples: LoadedExamples
    weight: float


class RunData:
    def __init__(
        self,
        datasets: Sequence[Dataset],
        valid: Sequence[Dataset],
        options: DataOptions,
        architecture: Architecture,
        schema: Schema,
        seed: int,
    ) -> None:
        if options.dataset_weights and len(options.dataset_weights) != len(datasets):
            raise UerError(
                f"--dataset_weights needs {len(datasets)} numbers, one for each dataset."
            )
        self.schema, self.architecture = schema, architecture
        self.fingerprints = [dataset.fingerprint for dataset in datasets]
        self.valid_fingerprints = [dataset.fingerprint for dataset in valid]
        self.notes: list[str] = []
        owner = datasets[0].name
        fraction = 0 if valid else options.valid_fraction
        splits = [self._split(dataset.read_as(schema, owner), fraction) for dataset in datasets]
        self.training = [training for training, _ in splits]
        weights = options.dataset_weights or [len(examples) for examples in self.training]
        self.stream = Stream(self.training, weights, seed)
        held = [(each, weight) for (_, each), weight in zip(splits, weights, strict=True) if each]
        for dataset in valid:
            examples = architecture.examples(dataset.read_as(schema, owner), training=False)
            held.append((examples, len(examples)))
        paths = [examples.builder.dataset.name for examples, _ in held]
        stems = [Path(path).stem for path in paths]
        names = stems if len(set(stems)) == len(stems) else paths
        self.held_out = [HeldOut(name, *each) for name, each in zip(names, held, strict=True)]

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
        # First whole, since a split can make one document pass for two.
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


def joint_schema(datasets: Sequence[Dataset]) -> Schema:
    """The first dataset's tokenizers, with the labels of them all."""
    first = datasets[0].schema
    names = {
        column: sorted({name for d in datasets for name in d.schema.names.get(column, ())})
        for column in first.names
    }
    return Schema(first.tokenizer, first.own_target_tokenizer, names)
