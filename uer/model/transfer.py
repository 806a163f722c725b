"""How a new run starts from the weights of another model."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from uer.data.loader import TextOptions
from uer.data.masking import MaskingOptions
from uer.data.schema import Schema
from uer.errors import UerError
from uer.model.architecture import Architecture, choose_encoder
from uer.model.model_file import known_targets
from uer.model.network import Network
from uer.nn.decoders import DecoderOptions
from uer.nn.options import HEAD_FORMS
from uer.registry import ENCODERS
from uer.settings import Settings, names_of, values_of

# These change how trained weights are used, but not what they mean.
ADJUSTABLE = {"dropout", "attention_dropout", "mask", "max_seq_length", *HEAD_FORMS}


@dataclass(frozen=True)
class SourceModel:
    """The model that a run starts from. Its weights need not exist until the run does start."""

    name: str
    settings: dict[str, Any]
    schema: Schema
    fingerprint: str
    read_weights: Callable[[], Mapping[str, Tensor]]

    def inherited(self) -> dict[str, Any]:
        """The settings that shape the weights, which a run that continues them takes over."""
        targets = known_targets(self.settings)
        classes = [ENCODERS[self.settings["encoder"]].Options, *(t.options for t in targets)]
        # A decoder's weights are taken over even if its target's plugin is not loaded.
        names = names_of([*classes, DecoderOptions]) - names_of([MaskingOptions, TextOptions])
        names |= {"encoder", "target"} if targets else {"encoder"}
        values = {name: value for name, value in self.settings.items() if name in names}
        values["init"] = self.settings.get("init", "bert")
        published = self.settings.get("published") or {}
        if "decoder_layers_num" in values and published.get("has_decoder"):
            return {"pooling": "decoder"} | values  # It classifies as it would at home.
        return values

    def require_compatible(self, architecture: Architecture) -> None:
        name, options = choose_encoder(Settings(self.settings))
        wanted = values_of(architecture.encoder_options)
        if type(options) is not type(architecture.encoder_options):
            raise UerError(f"{self.name} has the {name} encoder. Leave out --encoder.")
        stored = values_of(options)
        if "decoder_heads_num" in self.settings.keys() & architecture.values.keys():
            # Unlike the decoder's other sizes, it shows in no weight's shape.
            for sizes, values in ((stored, self.settings), (wanted, architecture.values)):
                sizes["decoder_heads_num"] = values["decoder_heads_num"] or sizes.get("heads_num")
        for key, value in stored.items():
            if key not in ADJUSTABLE and wanted[key] != value:
                raise UerError(
                    f"{self.name} has {key} {value}, but the settings ask for {wanted[key]}. The "
                    "architecture comes from the model, so leave that setting or config file out."
                )

    def schema_for(self, data: Schema, data_name: str) -> Schema:
        """The data's schema with this model's added tokens and template, if its tokenizer suits."""
        old, new = self.schema.tokenizer, data.tokenizer
        if old.fingerprint != new.fingerprint and not new.extends(old):
            raise UerError(
                f"{data_name} was made with another tokenizer ({new.description()}) than "
                f"{self.name} ({old.description()}), and not with an extension of it. "
                f"Preprocess its corpus again with --tokenizer_from {self.name}."
            )
        new = new.with_added(old.state.get("added", [])).with_template(old.template, ids_of=old)
        return dataclasses.replace(data, tokenizer=new.with_decoding(old.decoding, ids_of=old))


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
    source: SourceModel, architecture: Architecture, schema: Schema
) -> tuple[Network, Transfer]:
    """A network with the source's encoder, and whichever of its heads fit."""
    copier = _Copier(source, schema)
    # The encoder comes first, since a Loss may copy it.
    encoder = architecture.new_encoder(schema)
    copier.copy_into(encoder, "encoder.")
    if copier.transfer.new:
        raise UerError(
            f"{source.name} lacks the encoder weight {copier.transfer.new[0]}, or has it in "
            "another shape. Check that the model and its settings belong together."
        )
    network, transfer = architecture.network(schema, encoder), copier.transfer
    # A head for other labels can have the right shape, and still mean something else.
    relabelled = bool(source.schema.names) and source.schema.names != schema.names
    for target, loss in network.loss.items():
        copier.copy_into(loss, f"loss.{target}.", declared_only=relabelled)
    used = copier.tied | set(transfer.loaded)
    transfer.unused = [name for name in copier.stored if name not in used]
    return network, transfer


class _Copier:
    """Follows two declarations that any module may make.

    `indexed_by` maps a parameter's name to what its rows stand for: "tokens", "target tokens",
    "positions" or "classes". `shared_by_tasks` names submodules that another target may supply, if
    it has the first of them.
    """

    def __init__(self, source: SourceModel, schema: Schema) -> None:
        self.stored, self.old, self.new = source.read_weights(), source.schema, schema
        self.transfer, self.done, self.tied = Transfer(), set[Tensor](), set[str]()

    @torch.no_grad()
    def copy_into(self, module: nn.Module, prefix: str, declared_only: bool = False) -> None:
        indexed_by, stored_as, declared = dict[str, str](), dict[str, str](), set[str]()
        for path, part in _submodules(module, prefix):
            if own := getattr(part, "indexed_by", None):
                indexed_by |= {path + n: rows for n, rows in own.items()}
                declared |= part.state_dict(prefix=path).keys()
            for child in (shared := list(getattr(part, "shared_by_tasks", ()))):
                supplier = self._supplier(f"{path}{shared[0]}.", prefix)
                for name in part.get_submodule(child).state_dict(prefix=f"{path}{child}."):
                    stored_as[name] = supplier + name.removeprefix(prefix)
                    declared.add(name)
        column = getattr(module, "label_column", None)
        for own_name, tensor in module.state_dict(prefix=prefix, keep_vars=True).items():
            name, rows = stored_as.get(own_name, own_name), indexed_by.get(own_name)
            if tensor in self.done:  # Tied to one that came before.
                self.tied.add(name)
                continue
            self.done.add(tensor)
            is_known = own_name in declared and (rows != "classes" or column)
            is_copied = (is_known or not declared_only) and self._copy(name, tensor, rows, column)
            (self.transfer.loaded if is_copied else self.transfer.new).append(name)

    def _supplier(self, path: str, prefix: str) -> str:
        """The prefix of the stored Loss that has this part: its own, or else another target's."""
        others = dict.fromkeys(".".join(name.split(".")[:2]) + "." for name in self.stored)
        for each in (prefix, *others):
            if any(name.startswith(each + path.removeprefix(prefix)) for name in self.stored):
                return each
        return prefix

    def _copy(self, name: str, tensor: Tensor, rows: str | None, column: str | None) -> bool:
        stored = self.stored.get(name)
        if stored is None or stored.shape[1:] != tensor.shape[1:]:
            return False
        old, new = self.old, self.new
        if rows == "tokens":
            return _copy_rows(stored, old.tokenizer.pieces, tensor, new.tokenizer.pieces)
        if rows == "target tokens":
            pieces = old.target_tokenizer.pieces, new.target_tokenizer.pieces
            return _copy_rows(stored, pieces[0], tensor, pieces[1])
        if rows == "classes" and column:
            return _copy_rows(stored, old.names.get(column, ()), tensor, new.names[column])
        if rows == "positions":
            tensor[: len(stored)] = stored[: len(tensor)]
        elif stored.shape == tensor.shape:
            tensor.copy_(stored)
        else:
            return False
        return True


def _submodules(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """Each with the prefix of its names in a state dict."""
    for path, part in module.named_modules(remove_duplicate=False):
        yield f"{prefix}{path}." if path else prefix, part


def _copy_rows(stored: Tensor, old: Sequence[str], tensor: Tensor, new: Sequence[str]) -> bool:
    """Rows follow their names. New ones start near the mean, so that the loss does not jump."""
    old_rows = {name: row for row, name in enumerate(old)}
    rows = torch.tensor([old_rows.get(name, -1) for name in new])
    is_known = rows >= 0
    if len(stored) != len(old) or not is_known.any():
        return False
    tensor.mul_(0.1).add_(stored.float().mean(0))
    tensor[is_known] = stored[rows[is_known]].to(tensor.dtype)
    return True
