"""How a model makes one vector of a text: a prompt, a pooling, and then a few layers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.data.batch import Layout
from uer.errors import UerError

EMBEDDER = "embedder."
"""What the names of its layers' weights start with, in a model file."""
NORMALIZE = "Normalize"
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda vectors: vectors,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "ReLU": F.relu,
    "GELU": F.gelu,
    "SiLU": F.silu,
}


@dataclass(frozen=True)
class Embedder:
    """A model's settings hold its values as `embedder`."""

    poolings: list[str] = field(default_factory=lambda: ["mean"])
    """Their results are joined end to end."""
    layers: list[str] = field(default_factory=list)
    """Each is NORMALIZE, or the activation of a dense layer."""
    kept_width: int | None = None
    seq_length: int | None = None
    lower_case: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    prompt_name: str | None = None
    pools_prompt: bool = True
    similarity: str | None = None
    obstacle: str | None = None
    """A part of the published model's own way to embed that this cannot express."""

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**settings.get("embedder") or {})

    def width(self, hidden_size: int, weights: Mapping[str, Tensor]) -> int:
        return self.finish(torch.zeros(1, hidden_size * len(self.poolings)), weights).shape[1]

    def pool(self, states: Tensor, layout: Layout, skipped: int) -> Tensor:
        """One row for each sequence, of all its positions but the first `skipped`."""
        grid, rows = layout.pad(states.float()), torch.arange(len(layout.lengths))
        places, last = torch.arange(grid.shape[1], device=grid.device), layout.lengths.long() - 1
        first = last.clamp(max=skipped)
        counted = (layout.filled & (places >= first[:, None]))[:, :, None]
        ranks = counted * (places[:, None] + 1)
        poolings: dict[str, Callable[[], Tensor]] = {
            "first": lambda: grid[rows, first],
            "last": lambda: grid[rows, last],
            "max": lambda: grid.masked_fill(~counted, -torch.inf).amax(1),
            "mean": lambda: (grid * counted).sum(1) / counted.sum(1),
            "root_mean": lambda: (grid * counted).sum(1) / counted.sum(1).sqrt(),
            "weighted_mean": lambda: (grid * ranks).sum(1) / ranks.sum(1),
        }
        return torch.cat([poolings[name]() for name in self.poolings], dim=1)

    def finish(self, vectors: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        """The layers, with their weights taken from a model file's."""
        for index, layer in enumerate(self.layers):
            if layer == NORMALIZE:
                vectors = F.normalize(vectors)
                continue
            weight, bias = (weights.get(f"{EMBEDDER}{index}.{n}") for n in ("weight", "bias"))
            if weight is None or weight.shape[1] != vectors.shape[1]:
                raise UerError(
                    f"The model's dense layer does not take the {vectors.shape[1]} numbers that "
                    "this pooling gives. Leave out --pooling, or check the model's files."
                )
            vectors = ACTIVATIONS[layer](F.linear(vectors, weight, bias))
        return vectors[:, : self.kept_width]


def without_dense_layers(values: dict[str, Any] | None) -> dict[str, Any] | None:
    """For a model that is trained on: no target trains those layers, so they would go stale."""
    return values and values | {"layers": [each for each in values["layers"] if each == NORMALIZE]}
