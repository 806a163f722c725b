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
from uer.interop.huggingface.heads import CLASSIFIER, HEADS
from uer.interop.huggingface.links import WORDS, Link, Links
from uer.interop.huggingface.published import Published
from uer.model.model_file import ModelFile
from uer.model.target import HeadForm, as_combination, target_with_head
from uer.nn.decoders import DecoderOptions
from uer.nn.options import HEAD_FORMS, TransformerOptions
from uer.settings import Settings, values_of
from uer.text.base import Tokenizer

# Older files store these buffers, and a table for cross-attention that nothing ever read.
CONSTANTS = re.compile(
    r"(position_ids|token_type_ids|h\.\d+\.attn\.(masked_)?bias|inv_freq|coder\.version"
    r"|EncDecAttention\.relative_attention_bias\.weight)$"
)
OLD_ENDINGS = {"gamma": "weight", "beta": "bias"}


def settings_of(config: Config, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The architecture's settings, and defaults for what a config cannot settle."""
    family = family_of(config, name)
    options, config = family.options_of(config, name), family.completed(config)
    family.require(config, family.head_switches(options), name)
    architecture = family.read(config) | {"encoder": "transformer"}
    of_heads = architecture.keys() & {"tie_weights", *HEAD_FORMS}
    defaults = {key: architecture.pop(key) for key in of_heads} | family.read_decoder(config)
    for head in (head for head in HEADS.values() if head.generates):
        defaults |= family.head_needs.get(head.kind, {})
    return architecture, defaults | {"target": [family.target]}


def config_for(options: TransformerOptions, tensors: Mapping[str, Tensor], name: str) -> Config:
    """A config for tensors that came with one of our config files instead of their own."""
    prefixed = [f for f in FAMILIES.values() if any(key.startswith(f.prefix) for key in tensors)]
    for family in prefixed or FAMILIES.values():
        own = dataclasses.replace(options, mask=options.mask or family.fixed["mask"])
        if not family.obstacles(own):
            return family.config_of(own, pad=1) | family.write_decoder(own, DecoderOptions())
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
    generation: Config | None = None,
) -> ModelFile:
    """With `padded`, the model may have spare token rows, or none for its last special tokens."""
    family = family_of(config, name)
    options, config = family.options_of(config, name), family.completed(config)
    their_tensors = _TheirTensors(name, family, tensors, tokenizer, padded)
    has_bias = bool(family.output_bias and their_tensors.has(family.output_bias))
    decoder = Settings(family.read_decoder(config) | {"has_decoder_bias": has_bias})
    decoder_options = decoder.take(DecoderOptions)
    links = Links(family, options, decoder_options, config | {"vocab_size": len(tokenizer)})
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
    has_decoder = bool(family.decoder)
    published = Published.read(name, config, generation, tokenizer_config, tokenizer, has_decoder)
    tokenizer = tokenizer.with_decoding(published.decoding(tokenizer, has_decoder))
    settings["published"] = dataclasses.asdict(published)
    settings |= values_of(decoder_options) if family.decoder else {}
    labels, targets = _labels(config), []
    for form in _possible_heads(family, config):
        target = target_with_head(form)
        needed = links.head(form, len(labels), target.name)
        tied = [link for link in needed if link.tied]
        stored = [link for link in needed if their_tensors.has(link.theirs)]
        if any(link not in stored + tied for link in needed):
            continue
        needs = family.head_needs.get(HEADS[form].kind, {})
        settings = needs | settings
        family.require(settings, needs, name)
        family.require(config, family.head_switches(options), name)
        if HEADS[form] is CLASSIFIER:
            settings["pooling"] = _pooling(name, family, config, tokenizer)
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


def _pooling(name: str, family: Family, config: Config, tokenizer: Tokenizer) -> str:
    if "last" in family.poolings and config.get("pad_token_id") in tokenizer.template.end:
        raise UerError(
            f"{name} has a pad_token_id that also ends each text, so its classifier reads the "
            "token before the last, which UER cannot express."
        )
    fitting = (each for each, keys in family.poolings.items() if keys.items() <= config.items())
    pooling = next(fitting, next(iter(family.poolings)))
    family.require(config, family.poolings[pooling], name)
    return pooling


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
        self,
        name: str,
        family: Family,
        tensors: Mapping[str, Tensor],
        tokenizer: Tokenizer,
        padded: bool,
    ) -> None:
        self.name, self.family, self.tokenizer, self.padded = name, family, tokenizer, padded
        self.left = {key: tensor for key, tensor in tensors.items() if not CONSTANTS.search(key)}
        if family.output_bias in self.left and not self.left[family.output_bias].any():
            del self.left[family.output_bias]
        self.keys = {self._plain(key): key for key in self.left}

    def _plain(self, key: str) -> str:
        module, _, ending = key.removeprefix(self.family.prefix).rpartition(".")
        return f"{module}.{OLD_ENDINGS.get(ending, ending)}"

    def _stored_as(self, theirs: str) -> list[str]:
        spellings = [theirs, self.family.aliases.get(theirs)]
        if theirs == f"{self.family.encoder['embedding.word']}.weight":
            spellings += self.family.copies_of_words
        names = (self._plain(each) for each in spellings if each)
        return [self.keys[each] for each in names if self.keys.get(each) in self.left]

    def has(self, theirs: str) -> bool:
        return bool(self._stored_as(theirs))

    def pop(self, theirs: str) -> Tensor:
        if not self.has(theirs):
            raise UerError(
                f"{self.name} lacks the encoder weight {theirs}. "
                "Check that the weights and the config belong together."
            )
        keys = self._stored_as(theirs)
        first, *others = [self.left.pop(key) for key in keys]
        if self.family.copies_of_words and not all(torch.equal(first, each) for each in others):
            raise UerError(
                f"{' and '.join(keys)} of {self.name} differ, but UER's encoder and decoder share "
                "the embeddings of one vocabulary."
            )
        return first

    def take(self, links: list[Link]) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = {}
        for link in links:
            tensor = self.pop(link.theirs)
            tensor = tensor.flatten() if link.is_row else tensor
            parts = link.split(self._token_rows(link.theirs, tensor) if link.by_token else tensor)
            if parts is None:
                raise UerError(
                    f"{link.theirs} of {self.name} has the shape {list(tensor.shape)}, which does "
                    "not fit the config. Check that the weights and the config belong together."
                )
            weights |= parts
        return weights

    def _token_rows(self, theirs: str, tensor: Tensor) -> Tensor:
        rows, tokens = len(tensor), len(self.tokenizer)
        if rows != tokens and not (self.padded and self.tokenizer.is_special[rows:].all()):
            raise UerError(
                f"{self.name} has vectors for {rows:,} tokens, but the tokenizer has "
                f"{tokens:,}. Use the tokenizer that the model was trained with."
            )
        if rows < tokens:  # With the mean vector, a token is never the likeliest.
            return torch.cat([tensor, tensor.mean(0).expand(tokens - rows, *tensor.shape[1:])])
        if rows > tokens:
            self.left[f"{theirs}[{tokens}:]"] = tensor[tokens:]
        return tensor[:tokens]
