"""From a UER-py transformer's state dict to a ModelFile."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from uer.data.schema import Schema
from uer.errors import UerError
from uer.model.architecture import choose_encoder
from uer.model.model_file import ModelFile
from uer.model.target import as_combination
from uer.nn.encoders.transformer import TransformerEncoder
from uer.nn.heads import MaskedTokenHead, SequenceHead, VocabularyHead
from uer.nn.options import TransformerOptions
from uer.registry import TARGETS
from uer.settings import Origin, Settings, values_of
from uer.text.base import Tokenizer

LAYER = {
    "self_attn.linear_layers.0": "attention.query",
    "self_attn.linear_layers.1": "attention.key",
    "self_attn.linear_layers.2": "attention.value",
    "self_attn.final_linear": "attention.output",
    "layer_norm_1": "attention_norm",
    "feed_forward.linear_gate": "feed_forward.gate",
    "feed_forward.linear_1": "feed_forward.up",
    "feed_forward.linear_2": "feed_forward.down",
    "layer_norm_2": "feed_forward_norm",
}
# Patterns for their modules in 2019 and in 2024, and ours.
MODULES = {
    r"embedding\.(word_|word\.)embedding": "encoder.embedding.word",
    r"embedding\.(position_|pos\.)embedding": "encoder.embedding.position",
    r"embedding\.(segment_|seg\.)embedding": "encoder.embedding.segment",
    r"embedding\.layer_norm": "encoder.embedding.norm",
    r"encoder\.linear": "encoder.embedding.projection",
    r"encoder\.layer_norm": "encoder.stack.norm",
    **{
        rf"encoder\.transformer\.(\d+)\.{t}": rf"encoder.stack.layers.\1.{o}"
        for t, o in LAYER.items()
    },
    **{rf"encoder\.transformer\.{t}": f"encoder.stack.layers.0.{o}" for t, o in LAYER.items()},
    r"target\.mlm[_.]linear_1": "loss.mlm.head.dense",
    r"target\.(mlm\.)?layer_norm": "loss.mlm.head.norm",
    r"target\.mlm[_.]linear_2": "loss.mlm.head",
    r"target\.(nsp_|sp\.)linear_1": "loss.nsp.head.pooler",
    r"target\.(nsp_|sp\.)linear_2": "loss.nsp.head.output",
    r"target\.(cls\.)?linear_1": "loss.cls.head.pooler",
    r"target\.(cls\.)?linear_2": "loss.cls.head.output",
    r"target\.(lm\.)?output_layer": "loss.lm.head",
}
# Modules outside a head change the encoder's states, or are a model that we cannot continue.
BODY = ("embedding.", "encoder.", "subencoder.", "tgt_embedding.", "decoder.")
WORDS = "encoder.embedding.word.weight"
FIRST_LAYER = "encoder.stack.layers.0"
# A config may say otherwise, but for a checkpoint only its tensors can tell.
DECIDED_BY_TENSORS = ("tie_weights", "has_lmtarget_bias", "layernorm_eps")
ANOTHER_CONFIG = "Give the config that the model was trained with."


def is_checkpoint(tensors: Mapping[str, Tensor]) -> bool:
    return any(name.startswith("embedding.") for name in tensors)


class Checkpoint:
    """Their tensors under our names. One with a part that we lack is refused."""

    def __init__(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        self.name, self.weights = name, dict(_converted(*each) for each in tensors.items())
        self.shares_layers = any(key.startswith("encoder.transformer.self_") for key in tensors)
        for key in sorted(tensors):
            if key.startswith(BODY) and _our_module(key) is None:
                raise UerError(
                    f"{name} is a UER-py model with {'.'.join(key.split('.')[:2])}, which UER "
                    "cannot import: it reads transformer encoders with learned positions, and "
                    "no decoders. Train the model anew."
                )

    def model_file(self, settings: Settings, tokenizer: Tokenizer) -> ModelFile:
        """`settings` supply what shapes do not show: heads, activation, mask and pooling."""
        if len(self._tensor(WORDS)) != len(tokenizer):
            raise UerError(
                f"{self.name} has vectors for {len(self.weights[WORDS]):,} tokens, but the "
                f"vocabulary has {len(tokenizer):,}. Give the one that the model was trained with."
            )
        options = self._options(settings)
        with torch.device("meta"):
            encoder = TransformerEncoder(options, len(tokenizer))
            heads = {t: head for t, head in self._heads(encoder).items() if self._has_head(t, head)}
        expected = _shapes(encoder, "encoder.")
        for key in sorted({*expected, *(k for k in self.weights if k.startswith("encoder."))}):
            if self._tensor(key).shape != expected.get(key):
                raise UerError(f"{key} of {self.name} does not fit its settings. {ANOTHER_CONFIG}")

        values = values_of(options) | {
            "encoder": "transformer",
            "target": as_combination(list(heads)),
            "seq_length": options.max_seq_length,
        }
        weights, names = dict(self.weights), {}
        if "lm" in heads:
            values["has_lmtarget_bias"] = "loss.lm.head.bias" in weights
        if "cls" in heads:
            values["pooling"] = settings.given.get("pooling", "first")
            Settings(values).take(TARGETS["cls"][0].options)
            # Our labels are strings, in whose order 10 comes before 2.
            labels = sorted(range(len(weights["loss.cls.head.output.bias"])), key=str)
            names["label"] = [*map(str, labels)]
            for key in ("loss.cls.head.output.weight", "loss.cls.head.output.bias"):
                weights[key] = weights[key][labels]
        tokenizer = tokenizer.with_template(tokenizer.plain_template)
        return ModelFile(self.name, values, Schema(tokenizer, names=names), weights)

    def _tensor(self, key: str) -> Tensor:
        if key not in self.weights:
            raise UerError(
                f"{self.name} is a UER-py model that lacks what UER calls {key}, so it cannot be "
                "imported. Train the model anew."
            )
        return self.weights[key]

    def _options(self, settings: Settings) -> TransformerOptions:
        shown, config = self._shown_settings(), settings[Origin.CONFIG]
        for key, value in shown.items():
            if config.get(key, value) != value and key != "max_seq_length":
                raise UerError(
                    f"{self.name} has {key} {value}, but the config has {config[key]}. "
                    + ANOTHER_CONFIG
                )
        outputs = [self.weights.get(f"loss.{target}.head.weight") for target in ("mlm", "lm")]
        if ties := [torch.equal(each, self.weights[WORDS]) for each in outputs if each is not None]:
            shown["tie_weights"] = all(ties)
        own = settings.with_layer(Origin.REQUIRED, shown | {"layernorm_eps": 1e-12})
        is_causal = outputs[1] is not None
        name, options = choose_encoder(own, "causal" if is_causal else "full")
        if not isinstance(options, TransformerOptions):
            raise UerError(f"{self.name} holds a transformer. Leave out --encoder {name}.")
        if options.layernorm_kind != "layer":
            raise UerError(f"{self.name} has layernorm t5, which UER cannot import. Train it anew.")
        if "heads_num" not in settings.given:
            raise UerError(
                f"{self.name} is a UER-py checkpoint, which holds no settings. Give its config as "
                "--config_path or as a config.json beside it, or else give --heads_num."
            )
        return options

    def _shown_settings(self) -> dict[str, Any]:
        weights = self.weights
        inner, hidden = self._tensor(f"{FIRST_LAYER}.feed_forward.up.weight").shape
        layers = sum(key.endswith("attention.query.weight") for key in weights)
        is_gated = f"{FIRST_LAYER}.feed_forward.gate.weight" in weights
        return {
            "hidden_size": hidden,
            "feedforward_size": inner,
            "emb_size": weights[WORDS].shape[1],
            "max_seq_length": len(self._tensor("encoder.embedding.position.weight")),
            "segments_num": len(weights.get("encoder.embedding.segment.weight", ())),
            "remove_embedding_layernorm": "encoder.embedding.norm.weight" not in weights,
            "layernorm_positioning": "pre" if "encoder.stack.norm.weight" in weights else "post",
            "feed_forward": "gated" if is_gated else "dense",
            "parameter_sharing": self.shares_layers,
        } | ({} if self.shares_layers else {"layers_num": layers})

    def _heads(self, encoder: TransformerEncoder) -> dict[str, nn.Module]:
        classes = len(self.weights.get("loss.cls.head.output.bias", [0]))
        heads = {
            "mlm": MaskedTokenHead(encoder),
            "nsp": SequenceHead(encoder, 2),
            "cls": SequenceHead(encoder, classes),
            "lm": VocabularyHead(encoder, bias="loss.lm.head.bias" in self.weights),
        }
        # Their s2s head of 2019 names its output as lm does, but has a decoder before it.
        if any(key.startswith("target.decoder.") for key in self.weights):
            del heads["lm"]
        return heads

    def _has_head(self, target: str, head: nn.Module) -> bool:
        shapes = _shapes(head, f"loss.{target}.head.")
        return all(
            key in self.weights and self.weights[key].shape == s for key, s in shapes.items()
        )


def _shapes(module: nn.Module, prefix: str) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in module.state_dict(prefix=prefix).items()}


def _our_module(key: str) -> str | None:
    module = key.rpartition(".")[0]
    matches = ((re.fullmatch(theirs, module), ours) for theirs, ours in MODULES.items())
    return next((match.expand(ours) for match, ours in matches if match), None)


def _converted(key: str, tensor: Tensor) -> tuple[str, Tensor]:
    module, leaf = _our_module(key), key.rpartition(".")[2]
    if module is None:
        return key, tensor
    if leaf == "gamma":  # Their norm divides by the unbiased deviation.
        tensor = tensor.float() * math.sqrt(1 - 1 / len(tensor))
    if module == "encoder.embedding.segment":  # Their first row is for padding.
        tensor = tensor[1:]
    leaf = {"gamma": "weight", "beta": "bias"}.get(leaf, leaf)
    return f"{module}.{leaf}", tensor
