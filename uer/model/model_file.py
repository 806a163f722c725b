"""A saved model, and how a new run starts from its weights."""

import dataclasses
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uer import storage
from uer.data.loader import TextOptions
from uer.data.masking import MaskingOptions
from uer.data.schema import Schema
from uer.errors import UerError
from uer.model.architecture import Architecture, choose_encoder
from uer.model.network import Network
from uer.nn.embedding import Embedding
from uer.nn.heads import VocabularyHead
from uer.registry import ENCODERS, TARGETS
from uer.settings import Settings, names_of, values_of
from uer.text.base import Tokenizer

# These change how trained weights are used, but not what they mean.
ADJUSTABLE = {"dropout", "attention_dropout", "mask", "max_seq_length"}


@dataclass
class ModelFile:
    name: str
    settings: dict[str, Any]
    schema: Schema
    weights: dict[str, Tensor]
    step: int = 0
    elapsed: float = 0.0
    metrics: list[dict[str, Any]] = field(default_factory=list)
    """The last train line and the last held-out line of the run that made it."""
    lineage: str | None = None
    """For a stage's model, a mark of its settings, which is known before its weights are."""

    @classmethod
    def open(cls, path: str | Path) -> "ModelFile":
        content = storage.load(path, "model", "checkpoint")
        fields = (content[key] for key in ("weights", "step", "elapsed", "metrics"))
        return cls(str(path), content["settings"], Schema.from_state(content), *fields)

    def content(self) -> dict[str, Any]:
        fields = ("settings", "weights", "step", "elapsed", "metrics")
        return {name: getattr(self, name) for name in fields} | self.schema.state()

    @property
    def has_targets(self) -> bool:
        """False if a target comes from a plugin that is not loaded, or if there is no head."""
        return bool(self.settings["target"]) and all(t in TARGETS for t in self.settings["target"])

    def inherited(self) -> dict[str, Any]:
        """The settings that shape the weights, which a run that continues them takes over."""
        classes = [ENCODERS[self.settings["encoder"]].Options]
        names = {"encoder"}
        if self.has_targets:
            classes += [part.options for name in self.settings["target"] for part in TARGETS[name]]
            names.add("target")
        names |= names_of(classes) - names_of([MaskingOptions, TextOptions])
        return {name: value for name, value in self.settings.items() if name in names}

    @property
    def fingerprint(self) -> str:
        """Tells sets of weights apart from a sample of each tensor."""
        if self.lineage:
            return self.lineage
        samples = [w.flatten()[:: w.numel() // 64 + 1].tolist() for w in self.weights.values()]
        return hashlib.sha256(repr(samples).encode()).hexdigest()

    def require_compatible(self, architecture: Architecture) -> None:
        name, options = choose_encoder(Settings(self.settings))
        wanted = values_of(architecture.encoder_options)
        if type(options) is not type(architecture.encoder_options):
            raise UerError(f"{self.name} has the {name} encoder. Leave out --encoder.")
        for key, value in values_of(options).items():
            if key not in ADJUSTABLE and wanted[key] != value:
                raise UerError(
                    f"{self.name} has {key} {value}, but the settings ask for {wanted[key]}. The "
                    "architecture comes from the model, so leave that setting or config file out."
                )

    def schema_for(self, data: Schema, data_name: str) -> Schema:
        """The data's schema with this model's added tokens, if the tokenizers belong together."""
        old, new = self.schema.tokenizer, data.tokenizer
        if old.fingerprint != new.fingerprint and not new.extends(old):
            raise UerError(
                f"{data_name} was made with another tokenizer ({new.description()}) than "
                f"{self.name} ({old.description()}), and not with an extension of it. "
                f"Preprocess its corpus again with --tokenizer_from {self.name}."
            )
        return dataclasses.replace(data, tokenizer=new.with_added(old.state.get("added", [])))


@dataclass
class Transfer:
    """What became of each tensor."""

    loaded: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        def listed(names: list[str]) -> str:
            groups = dict.fromkeys(".".join(name.split(".")[:3]) for name in names)
            return f" ({', '.join(groups)})" if groups else ""

        return (
            f"{len(self.loaded)} tensors loaded, {len(self.new)} new{listed(self.new)}, "
            f"{len(self.unused)} unused{listed(self.unused)}"
        )


def continue_from(
    source: ModelFile, architecture: Architecture, schema: Schema
) -> tuple[Network, Transfer]:
    """A network with the source's encoder, and whichever of its heads fit."""
    encoder, transfer = architecture.new_encoder(schema), Transfer()
    # The encoder comes first, since a Loss may copy it.
    _copy(source, schema, encoder, "encoder.", transfer, set())
    if transfer.new:
        raise UerError(
            f"{source.name} lacks the encoder weight {transfer.new[0]}, or has it in another "
            "shape. Check that the model and its settings belong together."
        )
    network = architecture.network(schema, encoder)
    _copy(
        source,
        schema,
        network.loss,
        "loss.",
        transfer,
        {p.data_ptr() for p in encoder.parameters()},
    )
    known = network.state_dict()
    used = known.keys() - transfer.new | set(transfer.loaded)
    transfer.unused = [name for name in source.weights if name not in used]
    return network, transfer


@torch.no_grad()
def _copy(
    source: ModelFile,
    schema: Schema,
    module: nn.Module,
    prefix: str,
    transfer: Transfer,
    seen: set[int],
) -> None:
    by_token, in_token_heads = set(), set()
    for part in module.modules():
        if isinstance(part, VocabularyHead):
            by_token |= {p.data_ptr() for p in part.parameters(recurse=False)}
            in_token_heads |= {p.data_ptr() for p in part.parameters()}
        elif isinstance(part, Embedding):
            by_token.add(part.word.weight.data_ptr())
    # A head for other labels can have the right shape, and still mean something else.
    relabelled = prefix == "loss." and source.schema.names and source.schema.names != schema.names
    for name, tensor in module.state_dict(prefix=prefix).items():
        if tensor.data_ptr() in seen:
            continue
        seen.add(tensor.data_ptr())
        stored, is_pooler = source.weights.get(name), ".head.pooler." in name
        of_pair_head = f"loss.nsp.head.pooler.{name.rpartition('.')[2]}"
        if stored is None and is_pooler and of_pair_head in source.weights:
            # As in BERT, a classifier starts from the pooler that was pre-trained.
            name, stored = of_pair_head, source.weights[of_pair_head]
        if stored is None or stored.shape[1:] != tensor.shape[1:]:
            fits = False
        elif tensor.data_ptr() in by_token:
            target_side = prefix == "loss." and len(tensor) == len(schema.target_tokenizer)
            old = source.schema.target_tokenizer if target_side else source.schema.tokenizer
            new = schema.target_tokenizer if target_side else schema.tokenizer
            if fits := len(stored) == len(old):
                _copy_token_rows(stored, old, tensor, new)
        elif name.endswith("embedding.position.weight"):
            fits = True
            tensor[: len(stored)] = stored[: len(tensor)]
        elif fits := stored.shape == tensor.shape and (
            tensor.data_ptr() in in_token_heads or is_pooler or not relabelled
        ):
            tensor.copy_(stored)
        (transfer.loaded if fits else transfer.new).append(name)


def _copy_token_rows(stored: Tensor, old: Tokenizer, tensor: Tensor, new: Tokenizer) -> None:
    """Known tokens keep their vectors. New ones start near the mean, so the loss does not jump."""
    known = torch.tensor([old.piece_ids.get(piece, -1) for piece in new.pieces])
    tensor.mul_(0.1).add_(stored.float().mean(0))
    tensor[known >= 0] = stored[known[known >= 0]].to(tensor.dtype)
