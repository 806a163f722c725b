"""A family's table of names, spelled out tensor by tensor for one model."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from uer.interop.huggingface.family import Config, Family, Names
from uer.interop.huggingface.heads import HEADS
from uer.model.target import HeadForm
from uer.nn.encoders.transformer import TransformerEncoder
from uer.nn.options import TransformerOptions

WORDS = "encoder.embedding.word.weight"


class Link(NamedTuple):
    """One of their tensors, and those of ours that it holds end to end."""

    theirs: str
    ours: dict[str, torch.Size]
    transposed: bool = False
    skipped_rows: int = 0
    by_token: bool = False

    def split(self, tensor: Tensor) -> dict[str, Tensor] | None:
        """None if the tensor does not have the shape that it should."""
        shapes = list(self.ours.values())
        if tensor.dim() != len(shapes[0]):
            return None
        tensor = (tensor.T if self.transposed else tensor)[self.skipped_rows :]
        parts = [part.contiguous() for part in tensor.chunk(len(shapes))]
        fits = [part.shape for part in parts] == shapes
        return dict(zip(self.ours, parts, strict=True)) if fits else None

    def join(self, weights: Mapping[str, Tensor]) -> Tensor:
        parts = [weights[name].float() for name in self.ours]
        tensor = torch.cat([torch.zeros(self.skipped_rows, *parts[0].shape[1:]), *parts])
        return tensor.T.contiguous() if self.transposed else tensor

    def is_in(self, weights: Mapping[str, Tensor]) -> bool:
        return all(name in weights and weights[name].shape == s for name, s in self.ours.items())


class Links:
    """Which tensors exist, and their shapes, come from modules that are built without memory."""

    def __init__(self, family: Family, options: TransformerOptions, config: Config) -> None:
        self.family, self.options, self.config = family, options, config
        with torch.device("meta"):
            self.module = TransformerEncoder(options, config["vocab_size"])

    def encoder(self) -> list[Link]:
        """Their names lack the family's prefix."""
        names = {
            ours.replace("{}", str(layer)): theirs.format(layer)
            for ours, theirs in self.family.encoder.items()
            for layer in range(self.options.layers_num)
        }
        skipped = self.family.unused_positions(self.config)
        return [
            link._replace(
                transposed=self.family.transposes and ".layers." in name and len(shape) == 2,
                skipped_rows=skipped if name == "encoder.embedding.position.weight" else 0,
                by_token=name == WORDS,
            )
            for link in _links(self.module, "encoder.", names)
            for name, shape in [next(iter(link.ours.items()))]
        ]

    def head(self, form: HeadForm, classes: int, target: str) -> list[Link]:
        """A head of this form, under the name of the target that has it."""
        head, prefix = HEADS[form], f"loss.{target}.head."
        with torch.device("meta"):
            module = head.module(self.module, classes)
        indexed_by = getattr(module, "indexed_by", {})
        by_token = {prefix + name for name, rows in indexed_by.items() if rows == "tokens"}
        return [
            link._replace(by_token=link.ours.keys() <= by_token)
            for link in _links(module, prefix, self.family.heads[head.kind])
        ]

    def neutral(self) -> dict[str, Tensor]:
        """For modules that they always have and we may lack, the weights that change nothing."""
        name, width = self.family.encoder.get("embedding.projection"), self.options.hidden_size
        if name is None or self.options.embedding_width != width:
            return {}
        return {f"{name}.weight": torch.eye(width), f"{name}.bias": torch.zeros(width)}


def is_output_matrix(link: Link) -> bool:
    """Whether this is the tensor of a head that may be tied to the word embeddings."""
    return link.by_token and link.theirs.endswith("weight") and WORDS not in link.ours


def _links(module: nn.Module, prefix: str, names: Names) -> list[Link]:
    shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
    links = []
    for ours, theirs in names.items():
        for leaf in ("weight", "bias"):
            parts = [f"{part}.{leaf}".lstrip(".") for part in ours.split("+")]
            if parts[0] in shapes:
                links.append(Link(f"{theirs}.{leaf}", {prefix + p: shapes[p] for p in parts}))
    return links
