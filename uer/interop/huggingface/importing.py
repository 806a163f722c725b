"""From a Hugging Face config and its tensors to a ModelFile."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from uer.data.schema import Schema
from uer.errors import UerError
from uer.interop.huggingface.conventions import reading_settings, template_of
from uer.interop.huggingface.families import FAMILIES, family_of
from uer.interop.huggingface.family import Config, Family
from uer.interop.huggingface.heads import HEADS
from uer.interop.huggingface.links import WORDS, Link, Links, is_output_matrix
from uer.model.model_file import ModelFile
from uer.model.target import HeadForm, as_combination, target_with_head
from uer.nn.options import TransformerOptions
from uer.settings import values_of
from uer.text.base import Tokenizer

# Older files store these index and mask buffers, which are not weights.
CONSTANTS = re.compile(r"(position_ids|token_type_ids|h\.\d+\.attn\.(masked_)?bias)$")
OLD_ENDINGS = {"gamma": "weight", "beta": "bias"}


def settings_of(config: Config, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The architecture's settings, and defaults for what a config cannot settle."""
    family = family_of(config, name)
    options, config = family.options_of(config, name), family.completed(config)
    family.require(config, family.head_switches(options), name)
    architecture = family.read(config) | {"encoder": "transformer"}
    defaults = {"target": [family.target], "tie_weights": architecture.pop("tie_weights")}
    return architecture, defaults | family.head_needs.get("LMHeadModel", {})


def config_for(options: TransformerOptions, tensors: Mapping[str, Tensor], name: str) -> Config:
    """A config for tensors that came with one of our config files instead of their own."""
    prefixed = [f for f in FAMILIES.values() if any(key.startswith(f.prefix) for key in tensors)]
    for family in prefixed or FAMILIES.values():
        own = dataclasses.replace(options, mask=options.mask or family.fixed["mask"])
        if not family.obstacles(own):
            return family.config_of(own, pad=1)
    raise UerError(
        f"The tensors of {name} fit no Hugging Face family with these settings. "
        "Give the model's own config.json as --config_path."
    )


def import_model(
    name: str,
    config: Config,
    tensors: Mapping[str, Tensor],
    tokenizer: Tokenizer,
    tokenizer_config: Config,
    padded: bool,
) -> ModelFile:
    """With `padded`, the model may have spare token rows."""
    family = family_of(config, name)
    options, config = family.options_of(config, name), family.completed(config)
    their_tensors = _TheirTensors(name, family, tensors, len(tokenizer), padded)
    links = Links(family, options, config | {"vocab_size": len(tokenizer)})
    weights = their_tensors.take(links.encoder())
    for key, neutral in links.neutral().items():
        if not torch.equal(their_tensors.pop(key).float(), neutral):
            raise UerError(
                f"{name} has an embedding_size equal to its hidden_size and a projection between "
                "them, which UER's transformer cannot express."
            )

    settings = values_of(options) | {"encoder": "transformer", "family": family.name}
    settings |= reading_settings(name, config, tokenizer_config, options)
    tokenizer = tokenizer.with_template(
        template_of(name, tokenizer, tokenizer_config, family, options)
    )
    labels, targets = _labels(config), []
    for form in _possible_heads(family, config):
        target = target_with_head(form)
        needed = links.head(form, len(labels), target.name)
        tied = [link for link in needed if options.tie_weights and is_output_matrix(link)]
        stored = [link for link in needed if their_tensors.has(link.theirs)]
        if any(link not in stored + tied for link in needed):
            continue
        needs = family.head_needs.get(HEADS[form].kind, {})
        settings = needs | settings
        family.require(settings, needs, name)
        family.require(config, family.head_switches(options), name)
        weights |= their_tensors.take(stored)
        for key in (key for link in tied for key in link.ours):
            # A config may claim a tie that the stored matrices do not have.
            if key in weights and not torch.equal(weights[key], weights[WORDS]):
                settings["tie_weights"] = False
            else:
                weights[key] = weights[WORDS]
        targets.append(target)
    settings["target"] = as_combination([target.name for target in targets])
    names = {column: labels for target in targets if (column := target.loss.label_column)}
    return ModelFile(name, settings, Schema(tokenizer, names=names), weights | their_tensors.left)


def _labels(config: Config) -> list[str]:
    named = {int(index): str(label) for index, label in (config.get("id2label") or {}).items()}
    return [named.get(i, f"LABEL_{i}") for i in range(len(named) or config.get("num_labels", 2))]


def _possible_heads(family: Family, config: Config) -> list[HeadForm]:
    """Tensor names do not tell classifiers apart, nor show a tied head, so the class must."""
    architecture, problem = "".join(config.get("architectures") or []), config.get("problem_type")
    has_classes = len(_labels(config)) > 1
    # Several scores that do not compete, as in multi-label classification, suit no target.
    if has_classes and problem in ("regression", "multi_label_classification"):
        return []
    heads = {form: head for form, head in HEADS.items() if head.kind in family.heads}
    if architecture.endswith("Classification"):
        forms = (form for form, head in heads.items() if architecture.endswith(head.kind))
        return [form for form in forms if (form != "regressor") == has_classes]
    if architecture == f"{family.title}Model":
        heads.pop("causal_lm", None)
    return [form for form, head in heads.items() if not head.classifies]


class _TheirTensors:
    """Their tensors, found by present-day names. What nothing takes is `left`."""

    def __init__(
        self, name: str, family: Family, tensors: Mapping[str, Tensor], tokens: int, padded: bool
    ) -> None:
        self.name, self.family, self.tokens, self.padded = name, family, tokens, padded
        self.left = {key: tensor for key, tensor in tensors.items() if not CONSTANTS.search(key)}
        self.keys = {self._plain(key): key for key in self.left}

    def _plain(self, key: str) -> str:
        module, _, ending = key.removeprefix(self.family.prefix).rpartition(".")
        return f"{module}.{OLD_ENDINGS.get(ending, ending)}"

    def _stored_as(self, theirs: str) -> list[str]:
        names = (self._plain(each) for each in (theirs, self.family.aliases.get(theirs)) if each)
        return [self.keys[each] for each in names if self.keys.get(each) in self.left]

    def has(self, theirs: str) -> bool:
        return bool(self._stored_as(theirs))

    def pop(self, theirs: str) -> Tensor:
        if not self.has(theirs):
            raise UerError(
                f"{self.name} lacks the encoder weight {theirs}. "
                "Check that the weights and the config belong together."
            )
        first, *_ = [self.left.pop(key) for key in self._stored_as(theirs)]
        return first

    def take(self, links: list[Link]) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = {}
        for link in links:
            tensor = self.pop(link.theirs)
            parts = link.split(self._token_rows(link.theirs, tensor) if link.by_token else tensor)
            if parts is None:
                raise UerError(
                    f"{link.theirs} of {self.name} has the shape {list(tensor.shape)}, which does "
                    "not fit the config. Check that the weights and the config belong together."
                )
            weights |= parts
        return weights

    def _token_rows(self, theirs: str, tensor: Tensor) -> Tensor:
        if len(tensor) < self.tokens or (len(tensor) > self.tokens and not self.padded):
            raise UerError(
                f"{self.name} has vectors for {len(tensor):,} tokens, but the tokenizer has "
                f"{self.tokens:,}. Use the tokenizer that the model was trained with."
            )
        if len(tensor) > self.tokens:
            self.left[f"{theirs}[{self.tokens}:]"] = tensor[self.tokens :]
        return tensor[: self.tokens]
