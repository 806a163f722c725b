"""A family's table of names, spelled out tensor by tensor for one model."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from uer.interop.huggingface.family import Config, Family, Names
from uer.interop.huggingface.heads import HEADS
from uer.model.target import HeadForm
from uer.nn.decoders import Decoder, DecoderOptions, build_decoder
from uer.nn.encoder import Encoder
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
    tied: bool = False
    """Whether the settings make it the word embeddings, under another name."""
    is_row: bool = False
    """Whether they hold our vector as a matrix of one row."""

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.ours.values()))

    def split(self, tensor: Tensor) -> dict[str, Tensor] | None:
        """Views of the tensor, or None if it does not have the shape that it should."""
        shapes = list(self.ours.values())
        if tensor.dim() != len(shapes[0]):
            return None
        parts = (tensor.T if self.transposed else tensor)[self.skipped_rows :].chunk(len(shapes))
        fits = [part.shape for part in parts] == shapes
        return dict(zip(self.ours, parts, strict=True)) if fits else None

    def join(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> Tensor:
        """It is a copy only if it differs from ours."""
        parts = [weights[name].to(dtype) for name in self.ours]
        if self.skipped_rows:
            parts.insert(0, parts[0].new_zeros(self.skipped_rows, *parts[0].shape[1:]))
        tensor = torch.cat(parts) if len(parts) > 1 else parts[0]
        return (
            tensor.T if self.transposed else tensor[None] if self.is_row else tensor
        ).contiguous()

    def is_in(self, weights: Mapping[str, Tensor]) -> bool:
        return all(name in weights and weights[name].shape == s for name, s in self.ours.items())


class Links:
    """Which tensors exist, and their shapes, come from modules that are built without memory."""

    def __init__(
        self, family: Family, options: TransformerOptions, decoder: DecoderOptions, config: Config
    ) -> None:
        self.family, self.options, self.decoder, self.config = family, options, decoder, config
        with torch.device("meta"):
            self.module = TransformerEncoder(options, config["vocab_size"])

    def encoder(self) -> list[Link]:
        """Their names lack the family's prefix."""
        return self._stack(self.module, "encoder.", self.family.encoder)

    def head(self, form: HeadForm, classes: int, target: str) -> list[Link]:
        """A head of this form with any decoder, under the name of the target that has it."""
        head, family, prefix = HEADS[form], self.family, f"loss.{target}.head."
        with torch.device("meta"):
            module = head.module(self.module, classes)
            if form == "seq2seq_lm" and not self.decoder.has_decoder_bias:
                module.register_parameter("bias", None)
        indexed_by = getattr(module, "indexed_by", {})
        links = []
        for link in _links(module, prefix, family.heads[head.kind]):
            name = next(iter(link.ours)).removeprefix(prefix)
            if indexed_by.get(name) == "tokens":
                link = link._replace(
                    by_token=True, tied=name == "weight" and self.options.tie_weights
                )
                if name == "bias" and family.output_bias:
                    link = link._replace(theirs=family.output_bias, is_row=True)
            links.append(link)
        if not family.decoder or form == "tagger":
            return links
        with torch.device("meta"):
            decoder = build_decoder(self.module, self.decoder)
        return links + [
            link._replace(theirs=family.prefix_in(head.kind) + link.theirs, tied=link.by_token)
            for link in self._stack(decoder, f"loss.{target}.decoder.", family.decoder)
        ]

    def neutral(self) -> dict[str, Tensor]:
        """For modules that they always have and we may lack, the weights that change nothing."""
        name, width = self.family.encoder.get("embedding.projection"), self.options.hidden_size
        if not self.family.always_projects or self.options.embedding_width != width:
            return {}
        return {f"{name}.weight": torch.eye(width), f"{name}.bias": torch.zeros(width)}

    def _stack(self, network: Encoder | Decoder, prefix: str, table: Names) -> list[Link]:
        names = {
            ours.replace("{}", str(layer)): self.family.spelled(theirs.format(layer), self.options)
            for ours, theirs in table.items()
            for layer in range(network.style.layers_num)
        }
        skipped = self.family.unused_positions(self.config)
        return [
            link._replace(
                transposed=self.family.transposes and ".layers." in name and len(shape) == 2,
                skipped_rows=skipped if name.endswith("embedding.position.weight") else 0,
                by_token=name.endswith("embedding.word.weight"),
            )
            for link in _links(network, prefix, names)
            for name, shape in [next(iter(link.ours.items()))]
        ]


def _links(module: nn.Module, prefix: str, names: Names) -> list[Link]:
    shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
    links = []
    for ours, theirs in names.items():
        for leaf in ("weight", "bias"):
            parts = [f"{part}.{leaf}".lstrip(".") for part in ours.split("+")]
            if parts[0] in shapes:
                links.append(Link(f"{theirs}.{leaf}", {prefix + p: shapes[p] for p in parts}))
    return links
