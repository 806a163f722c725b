"""What makes two runs the same run, so that one may resume the other."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from uer.data.ranges import derive_seed
from uer.plugins import outside, source_digest
from uer.training.data import RunData
from uer.training.spec import RunSpec


@dataclass(frozen=True)
class Identity:
    settings: dict[str, Any]
    update_size: int
    datasets: list[str]
    held_out: list[str]
    source: str | None
    plugins: list[str]
    """These four are fingerprints of content, so files may be moved or renamed."""

    @classmethod
    def of(cls, spec: RunSpec, data: RunData) -> "Identity":
        return cls(
            spec.decisive_values,
            spec.update_size,
            data.fingerprints,
            data.held_out_fingerprints,
            spec.source.fingerprint if spec.source else None,
            sorted({source_digest(each) for each in outside(component_classes(spec, data))}),
        )

    @property
    def digest(self) -> str:
        decisive = dataclasses.replace(
            self, settings=dict(sorted(self.settings.items())), plugins=[]
        )
        return f"{derive_seed(decisive):x}"

    def changes_since(self, earlier: "Identity", chosen: Collection[str] = ()) -> list[str]:
        """A phrase for each difference, apart from the plugins' source.

        A setting that did not exist yet counts only if it is now `chosen`, and not at its default.
        """
        changes = [
            f"{name} was {earlier.settings.get(name)}, now {value}"
            for name, value in self.settings.items()
            if earlier.settings.get(name) != value and (name in earlier.settings or name in chosen)
        ]
        if earlier.update_size != self.update_size:
            product = "batch_size x accumulation_steps x world_size"
            changes.append(f"{product} was {earlier.update_size}, now {self.update_size}")
        inputs = {
            "the training data": earlier.datasets != self.datasets,
            "the held-out data": earlier.held_out != self.held_out,
            "the pretrained model": earlier.source != self.source,
        }
        return changes + [f"{what} differs" for what, differs in inputs.items() if differs]


def component_classes(spec: RunSpec, data: RunData) -> list[type]:
    """All of a run's classes that a plugin may have supplied."""
    return [*spec.architecture.classes, spec.optimization.factory, type(data.schema.tokenizer)]
