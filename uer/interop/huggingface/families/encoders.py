"""The families whose positions see the whole text."""

from typing import Any

from uer.errors import UerError
from uer.interop.huggingface.family import (
    ACTIVATIONS,
    FUSED_ATTENTION,
    SYNONYMS,
    Config,
    Family,
    layer_types,
    layers,
)
from uer.nn.options import TransformerOptions

BERT_EMBEDDING = {
    "embedding.word": "embeddings.word_embeddings",
    "embedding.position": "embeddings.position_embeddings",
    "embedding.segment": "embeddings.token_type_embeddings",
    "embedding.norm": "embeddings.LayerNorm",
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
    encoder = BERT_EMBEDDING | layers(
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

    def config_of(self, options: TransformerOptions, pad: int | None) -> Config:
        config = super().config_of(options, pad)
        config["max_position_embeddings"] += self.unused_positions(config)
        return config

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
        | layers(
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
    always_projects = True

    def read(self, config: Config) -> dict[str, Any]:
        shares = config.get("num_hidden_groups", 1) == 1
        return super().read(config) | {"parameter_sharing": shares}

    def write(self, options: TransformerOptions) -> Config:
        groups = 1 if options.parameter_sharing else options.layers_num
        return super().write(options) | {"num_hidden_groups": groups}


class DistilBert(Family):
    name, title, prefix, target = "distilbert", "DistilBert", "distilbert.", "mlm"
    keys = {
        "hidden_size": ("dim", 768),
        "layers_num": ("n_layers", 6),
        "heads_num": ("n_heads", 12),
        "feedforward_size": ("hidden_dim", 3072),
        "hidden_act": ("activation", "gelu"),
        "max_seq_length": ("max_position_embeddings", 512),
        "dropout": ("dropout", 0.1),
        "attention_dropout": ("attention_dropout", 0.1),
        "tie_weights": ("tie_word_embeddings", True),
    }
    fixed = Bert.fixed | {"segments_num": 0, "classifier_head": "relu"}
    encoder = BERT_EMBEDDING | layers(
        "transformer.layer.{}.",
        {
            "attention.query": "attention.q_lin",
            "attention.key": "attention.k_lin",
            "attention.value": "attention.v_lin",
            "attention.output": "attention.out_lin",
            "attention_norm": "sa_layer_norm",
            "feed_forward.up": "ffn.lin1",
            "feed_forward.down": "ffn.lin2",
            "feed_forward_norm": "output_layer_norm",
        },
    )
    heads = {
        "ForMaskedLM": {
            "": "vocab_projector",
            "dense": "vocab_transform",
            "norm": "vocab_layer_norm",
        },
        "ForSequenceClassification": {"pooler": "pre_classifier", "output": "classifier"},
        "ForTokenClassification": {"": "classifier"},
    }


class Electra(Family):
    name, title, prefix, target = "electra", "Electra", "electra.", "mlm"
    keys = Bert.keys | {
        "emb_size": ("embedding_size", 128),
        "hidden_size": ("hidden_size", 256),
        "heads_num": ("num_attention_heads", 4),
        "feedforward_size": ("intermediate_size", 1024),
    }
    fixed = Bert.fixed | {"classifier_head": "gelu"}
    switches = Bert.switches
    encoder = Bert.encoder | {"embedding.projection": "embeddings_project"}
    heads = Roberta.heads | {
        "ForMaskedLM": {
            "": "generator_lm_head",
            "dense": "generator_predictions.dense",
            "norm": "generator_predictions.LayerNorm",
        }
    }
    head_needs = Roberta.head_needs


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
        "classifier_head": "normed",
        "tagger_head": "normed",
    }
    switches = {"rope_scaling": None}
    foreign_switches = {"partial_rotary_factor": 1}
    encoder = {
        "embedding.word": "embeddings.tok_embeddings",
        "embedding.norm": "embeddings.norm",
        "stack.norm": "final_norm",
    } | layers(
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
    HIDDEN_LAYER = {"dense": "head.dense", "norm": "head.norm"}
    heads = {
        "ForMaskedLM": {"": "decoder"} | HIDDEN_LAYER,
        "ForSequenceClassification": {"output": "classifier"} | HIDDEN_LAYER,
        "ForTokenClassification": {"": "classifier"} | HIDDEN_LAYER,
    }
    poolings = {
        **{name: {"classifier_pooling": "cls"} for name in ("auto", "first")},
        "mean": {"classifier_pooling": "mean"},
    }
    ROPES = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
    BIASES = ("norm_bias", "attention_bias", "mlp_bias")

    def completed(self, config: Config) -> Config:
        defaults = {"local_attention": 128, "classifier_bias": False, "classifier_pooling": "cls"}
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
        fitting = (p for p in periods if layer_types(count, p) == config.get("layer_types"))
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
        period = config["global_attn_every_n_layers"] = config["global_attn_every_n_layers"] or 1
        return config | {
            **dict.fromkeys(self.BIASES, not options.remove_transformer_bias),
            "local_attention": 2 * (options.local_window or options.max_seq_length),
            "layer_types": layer_types(options.layers_num, period),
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
