"""A run's datasets: split into training and held-out examples, and mixed."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from uer.data.batch import Batch, collate
from uer.data.dataset import Dataset
from uer.data.holdout import split
from uer.data.stream import LoadedExamples, Stream
from uer.errors import UerError
from uer.training.spec import RunSpec

SAMPLED_EXAMPLES = 256
SEARCHED_FOR_LABELS = 4096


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
        schema = first.schema.with_labels_of([each.schema for each in datasets])
        if spec.source:
            schema = spec.source.schema_for(schema, first.name)
        self.schema = schema = spec.architecture.objective.extended(schema)
        self.fingerprints = [dataset.fingerprint for dataset in datasets]
        self.held_out_fingerprints = [dataset.fingerprint for dataset in held_out]
        self.input_form = {
            "has_pairs": len(first.lines) == 2 * len(first.records),
            "columns": first.summary.get("columns", {}),
            "found_columns": first.summary.get("found_columns", {}),
        }
        """A model stores this, so that prediction asks for the same input."""
        self.notes: list[str] = []

        fraction = 0 if held_out else spec.data.valid_fraction
        splits = [
            split(
                each.read_as(schema, first.name), fraction, self.architecture.examples, self.notes
            )
            for each in datasets
        ]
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

    def require_labels(self) -> None:
        sample = (
            self.stream.examples(range(at, at + 1), 0.5)[0] for at in range(SEARCHED_FOR_LABELS)
        )
        if not any(len(term.labels) for example in sample for term in example.terms.values()):
            raise UerError(
                f"None of {SEARCHED_FOR_LABELS:,} examples has anything to predict, so the model "
                "would learn nothing. Check --mask_rate, and that the texts are long enough."
            )

    @functools.cached_property
    def _sample(self) -> Batch:
        """The same under any seed, so that the rule's choices are too."""
        stream = Stream(self.training, self.stream.mixture.shares, seed=0)
        return collate(stream.examples(range(SAMPLED_EXAMPLES), progress=0.0))

    @property
    def tokens_per_example(self) -> float:
        return self._sample.token_count / SAMPLED_EXAMPLES

    @property
    def labels_per_token(self) -> float:
        return sum(self._sample.counts.values()) / self._sample.token_count

    @property
    def tokens_per_update(self) -> float:
        return self.tokens_per_example * self.update_size
