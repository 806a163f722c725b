"""The families, each a setting of the one transformer with one table of names."""

from typing import Any

from uer.errors import UerError
from uer.interop.huggingface.family import ACTIVATIONS, SYNONYMS, Config, Family
from uer.nn.options import TransformerOptions

LAYER = "stack.layers.{}."
FUSED_ATTENTION = "attention.query+attention.key+attention.value"
BERT_EMBEDDING = {
    "embedding.word": "embeddings.word_embeddings",
    "embedding.position": "embeddings.position_embeddings",
    "embedding.segment": "embeddings.token_type_embeddings",
    "embedding.norm": "embeddings.LayerNorm",
}


def _layers(prefix: str, names: dict[str, str]) -> dict[str, str]:
    return {
        "+".join(LAYER + part for part in ours.split("+")): prefix + theirs
        for ours, theirs in names.items()
    }


class Bert(Family):
    name, title, prefix, target = "bert", "Bert", "bert.", "bert"
    keys = {
        "hidden_size": ("hidden_size", 768),
        "layers_num": ("num_hidden_layers", 12),
        "heads_num": ("num_attention_heads", 12),
        "feedforward_size": ("intermediate_size", 3072),
        "hidden_act": ("hidden_act", "gelu"),
        "max_seq_length": ("max_position_embeddings", 512),
        "segments_num": ("type_vocab_size", 2),
        "layernorm_eps": ("layer_norm_eps", 1e-12),
        "dropout": ("hidden_dropout_prob", 0.1),
        "attention_dropout": ("attention_probs_dropout_prob", 0.1),
        "tie_weights": ("tie_word_embeddings", True),
    }
    fixed = {"mask": "fully_visible"}
    switches = {
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    }
    encoder = BERT_EMBEDDING | _layers(
        "encoder.layer.{}.",
        {
            "attention.query": "attention.self.query",
            "attention.key": "attention.self.key",
            "attention.value": "attention.self.value",
            "attention.output": "attention.output.dense",
            "attention_norm": "attention.output.LayerNorm",
            "feed_forward.up": "intermediate.dense",
            "feed_forward.down": "output.dense",
            "feed_forward_norm": "output.LayerNorm",
        },
    )
    heads = {
        "ForMaskedLM": {
            "": "cls.predictions.decoder",
            "dense": "cls.predictions.transform.dense",
            "norm": "cls.predictions.transform.LayerNorm",
        },
        "ForNextSentencePrediction": {
            "pooler": "bert.pooler.dense",
            "output": "cls.seq_relationship",
        },
        "ForSequenceClassification": {"pooler": "bert.pooler.dense", "output": "classifier"},
        "ForTokenClassification": {"": "classifier"},
    }
    aliases = {"cls.predictions.decoder.bias": "cls.predictions.bias"}


class Roberta(Bert):
    name, title, prefix, target = "roberta", "Roberta", "roberta.", "mlm"
    heads = {
        "ForMaskedLM": {
            "": "lm_head.decoder",
            "dense": "lm_head.dense",
            "norm": "lm_head.layer_norm",
        },
        "ForSequenceClassification": {
            "pooler": "classifier.dense",
            "output": "classifier.out_proj",
        },
        "ForTokenClassification": {"": "classifier"},
    }
    head_needs = {"ForMaskedLM": {"hidden_act": "gelu"}}
    aliases = {"lm_head.decoder.bias": "lm_head.bias"}
    pair_separators = 2

    def completed(self, config: Config) -> Config:
        return super().completed({"pad_token_id": 1} | config)

    def read(self, config: Config) -> dict[str, Any]:
        positions = config["max_position_embeddings"] - self.unused_positions(config)
        return super().read(config) | {"max_seq_length": positions}

    def unused_positions(self, config: Config) -> int:
        if config["pad_token_id"] is None:
            raise UerError(f"{self.name} numbers positions from its pad token, and there is none.")
        return config["pad_token_id"] + 1


class XlmRoberta(Roberta):
    name, title = "xlm-roberta", "XLMRoberta"


class Albert(Family):
    name, title, prefix, target = "albert", "Albert", "albert.", "mlm"
    keys = Bert.keys | {
        "emb_size": ("embedding_size", 128),
        "hidden_size": ("hidden_size", 4096),
        "heads_num": ("num_attention_heads", 64),
        "feedforward_size": ("intermediate_size", 16384),
        "hidden_act": ("hidden_act", "gelu_new"),
        "dropout": ("hidden_dropout_prob", 0.0),
        "attention_dropout": ("attention_probs_dropout_prob", 0.0),
    }
    fixed = Bert.fixed
    switches = {"position_embedding_type": "absolute", "inner_group_num": 1}
    encoder = (
        BERT_EMBEDDING
        | {"embedding.projection": "encoder.embedding_hidden_mapping_in"}
        | _layers(
            "encoder.albert_layer_groups.{}.albert_layers.0.",
            {
                "attention.query": "attention.query",
                "attention.key": "attention.key",
                "attention.value": "attention.value",
                "attention.output": "attention.dense",
                "attention_norm": "attention.LayerNorm",
                "feed_forward.up": "ffn",
                "feed_forward.down": "ffn_output",
                "feed_forward_norm": "full_layer_layer_norm",
            },
        )
    )
    heads = {
        "ForMaskedLM": {
            "": "predictions.decoder",
            "dense": "predictions.dense",
            "norm": "predictions.LayerNorm",
        },
        "ForSequenceClassification": {"pooler": "albert.pooler", "output": "classifier"},
        "ForTokenClassification": {"": "classifier"},
    }
    aliases = {"predictions.decoder.bias": "predictions.bias"}

    def read(self, config: Config) -> dict[str, Any]:
        shares = config.get("num_hidden_groups", 1) == 1
        return super().read(config) | {"parameter_sharing": shares}

    def write(self, options: TransformerOptions) -> Config:
        groups = 1 if options.parameter_sharing else options.layers_num
        return super().write(options) | {"num_hidden_groups": groups}


class Gpt2(Family):
    name, title, prefix, target = "gpt2", "GPT2", "transformer.", "lm"
    keys = {
        "hidden_size": ("n_embd", 768),
        "layers_num": ("n_layer", 12),
        "heads_num": ("n_head", 12),
        "feedforward_size": ("n_inner", None),
        "hidden_act": ("activation_function", "gelu_new"),
        "max_seq_length": ("n_positions", 1024),
        "layernorm_eps": ("layer_norm_epsilon", 1e-5),
        "dropout": ("resid_pdrop", 0.1),
        "attention_dropout": ("attn_pdrop", 0.1),
        "tie_weights": ("tie_word_embeddings", True),
    }
    fixed = {
        "mask": "causal",
        "layernorm_positioning": "pre",
        "remove_embedding_layernorm": True,
        "segments_num": 0,
    }
    switches = {
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    }
    encoder = {
        "embedding.word": "wte",
        "embedding.position": "wpe",
        "stack.norm": "ln_f",
    } | _layers(
        "h.{}.",
        {
            FUSED_ATTENTION: "attn.c_attn",
            "attention.output": "attn.c_proj",
            "attention_norm": "ln_1",
            "feed_forward.up": "mlp.c_fc",
            "feed_forward.down": "mlp.c_proj",
            "feed_forward_norm": "ln_2",
        },
    )
    heads = {"LMHeadModel": {"": "lm_head"}}
    head_needs = {"LMHeadModel": {"has_lmtarget_bias": False}}
    transposes = True

    def write(self, options: TransformerOptions) -> Config:
        return super().write(options) | {"embd_pdrop": options.dropout}


class ModernBert(Family):
    """transformers 4 and 5 spell its windows and rotary bases differently; we write both."""

    name, title, prefix, target = "modernbert", "ModernBert", "model.", "mlm"
    keys = {
        "hidden_size": ("hidden_size", 768),
        "layers_num": ("num_hidden_layers", 22),
        "heads_num": ("num_attention_heads", 12),
        "feedforward_size": ("intermediate_size", 1152),
        "hidden_act": ("hidden_activation", "gelu"),
        "max_seq_length": ("max_position_embeddings", 8192),
        "layernorm_eps": ("norm_eps", 1e-5),
        "dropout": ("embedding_dropout", 0.0),
        "attention_dropout": ("attention_dropout", 0.0),
        "tie_weights": ("tie_word_embeddings", True),
        "rope_theta": ("global_rope_theta", 160000.0),
        "local_rope_theta": ("local_rope_theta", 10000.0),
        "global_layer_period": ("global_attn_every_n_layers", 3),
    }
    fixed = {
        "mask": "fully_visible",
        "position_embedding": "rotary",
        "layernorm_positioning": "pre",
        "remove_first_layernorm": True,
        "feed_forward": "gated",
        "segments_num": 0,
    }
    switches = {"rope_scaling": None}
    encoder = {
        "embedding.word": "embeddings.tok_embeddings",
        "embedding.norm": "embeddings.norm",
        "stack.norm": "final_norm",
    } | _layers(
        "layers.{}.",
        {
            FUSED_ATTENTION: "attn.Wqkv",
            "attention.output": "attn.Wo",
            "attention_norm": "attn_norm",
            "feed_forward.gate+feed_forward.up": "mlp.Wi",
            "feed_forward.down": "mlp.Wo",
            "feed_forward_norm": "mlp_norm",
        },
    )
    heads = {"ForMaskedLM": {"": "decoder", "dense": "head.dense", "norm": "head.norm"}}
    ROPES = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
    BIASES = ("norm_bias", "attention_bias", "mlp_bias")

    def completed(self, config: Config) -> Config:
        defaults = {"local_attention": 128, "classifier_bias": False}
        config = super().completed(defaults | dict.fromkeys(self.BIASES, False) | config)
        activation = config.get("classifier_activation", "gelu")
        config["classifier_activation"] = SYNONYMS.get(activation, activation)
        for kind, rope in (config.pop("rope_parameters", None) or {}).items():
            if kind not in self.ROPES or rope.get("rope_type", "default") != "default":
                config["rope_scaling"] = rope
            elif "rope_theta" in rope:
                config[self.ROPES[kind]] = rope["rope_theta"]
        count = config["num_hidden_layers"]
        periods = [config["global_attn_every_n_layers"], *range(1, count + 1)]
        fitting = (p for p in periods if self._layer_types(count, p) == config.get("layer_types"))
        config["global_attn_every_n_layers"] = next(fitting, periods[0])
        if config["global_attn_every_n_layers"] == 1:
            config |= {"local_attention": None, "local_rope_theta": None}
        return config

    def read(self, config: Config) -> dict[str, Any]:
        return super().read(config) | {
            "local_window": config["local_attention"] and config["local_attention"] // 2,
            "remove_transformer_bias": not config["norm_bias"],
        }

    def write(self, options: TransformerOptions) -> Config:
        config = super().write(options)
        config["global_rope_theta"] = options.rope_theta
        config["local_rope_theta"] = options.local_rope_theta or options.rope_theta
        period = config["global_attn_every_n_layers"]
        return config | {
            **dict.fromkeys(self.BIASES, not options.remove_transformer_bias),
            "local_attention": 2 * (options.local_window or options.max_seq_length),
            "layer_types": self._layer_types(options.layers_num, period),
            "rope_parameters": {
                kind: {"rope_type": "default", "rope_theta": config[key]}
                for kind, key in self.ROPES.items()
            },
            "mlp_dropout": options.dropout,
        }

    def head_switches(self, options: TransformerOptions) -> Config:
        return {
            "classifier_activation": ACTIVATIONS[options.hidden_act],
            "classifier_bias": not options.remove_transformer_bias,
            "decoder_bias": True,
        }

    @staticmethod
    def _layer_types(count: int, period: int) -> list[str]:
        return ["sliding_attention" if i % period else "full_attention" for i in range(count)]


FAMILIES = {f.name: f for f in (Bert(), Roberta(), XlmRoberta(), Albert(), Gpt2(), ModernBert())}


def family_of(config: Config, source: str) -> Family:
    # Google's own bert_config.json, and the first conversions of it, name no type.
    name = config.get("model_type", "bert" if "num_hidden_layers" in config else None)
    if name not in FAMILIES:
        raise UerError(f"{source} has model_type {name!r}, but UER reads {', '.join(FAMILIES)}.")
    return FAMILIES[name]
