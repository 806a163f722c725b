"""The families that have an encoder and a decoder."""

from typing import Any

from uer.interop.huggingface.family import OUR_ACTIVATIONS, SYNONYMS, Config, Family, layers
from uer.nn.options import TransformerOptions


class EncoderDecoder(Family):
    target = "s2s"
    heads = {
        "ForConditionalGeneration": {"": "lm_head"},
        "ForSequenceClassification": {
            "pooler": "classification_head.dense",
            "output": "classification_head.out_proj",
        },
    }
    poolings = {"decoder": {}}
    copies_of_words = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")


def _bart_stack(side: str) -> dict[str, str]:
    names = {"feed_forward.up": "fc1", "feed_forward.down": "fc2"}
    names["feed_forward_norm"] = "final_layer_norm"
    projections = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
    for ours, theirs in (("attention", "self_attn"), ("cross_attention", "encoder_attn")):
        names |= {f"{ours}.{o}": f"{theirs}.{t}" for o, t in projections.items()}
        names[f"{ours}_norm"] = f"{theirs}_layer_norm"
    return {
        "embedding.word": "shared",
        "embedding.position": f"{side}.embed_positions",
        "embedding.norm": f"{side}.layernorm_embedding",
    } | layers(f"{side}.layers.{{}}.", names)


class Bart(EncoderDecoder):
    name, title, prefix = "bart", "Bart", "model."
    keys = {
        "hidden_size": ("d_model", 1024),
        "layers_num": ("encoder_layers", 12),
        "heads_num": ("encoder_attention_heads", 16),
        "feedforward_size": ("encoder_ffn_dim", 4096),
        "hidden_act": ("activation_function", "gelu"),
        "max_seq_length": ("max_position_embeddings", 1024),
        "dropout": ("dropout", 0.1),
        "attention_dropout": ("attention_dropout", 0.0),
        "scale_embedding": ("scale_embedding", False),
    }
    decoder_keys = {
        "decoder_layers_num": ("decoder_layers", 12),
        "decoder_heads_num": ("decoder_attention_heads", 16),
        "decoder_feedforward_size": ("decoder_ffn_dim", 4096),
    }
    fixed = {"mask": "fully_visible", "segments_num": 0, "layernorm_eps": 1e-5, "tie_weights": True}
    switches = {"tie_word_embeddings": True, "is_decoder": False}
    foreign_switches = {
        "normalize_before": False,
        "add_final_layer_norm": False,
        "normalize_embedding": True,
        "static_position_embeddings": False,
        "extra_pos_embeddings": 2,
    }
    encoder, decoder, needs_decoder = _bart_stack("encoder"), _bart_stack("decoder"), True
    output_bias = "final_logits_bias"

    def completed(self, config: Config) -> Config:
        return super().completed({"decoder_start_token_id": 2} | config)

    def unused_positions(self, config: Config) -> int:
        return 2


def _t5_stack(side: str, *sublayers: str) -> dict[str, str]:
    """Their sublayers are numbered, and a gated layer has other names than a dense one."""
    projections = {"query": "q", "key": "k", "value": "v", "output": "o"}
    parts = {
        "attention": ("SelfAttention", projections),
        "cross_attention": ("EncDecAttention", projections),
        "feed_forward": ("DenseReluDense", {"gate": "wi_0", "up": "wi", "down": "wo"}),
    }
    names: dict[str, str] = {}
    for number, ours in enumerate(sublayers):
        theirs, matrices = parts[ours]
        names |= {f"{ours}.{o}": f"{number}.{theirs}.{t}" for o, t in matrices.items()}
        names[f"{ours}_norm"] = f"{number}.layer_norm"
    return {
        "embedding.word": "shared",
        "stack.position_bias": f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias",
        "stack.norm": f"{side}.final_layer_norm",
    } | layers(f"{side}.block.{{}}.layer.", names)


class T5(EncoderDecoder):
    name, title, prefix = "t5", "T5", "transformer."
    keys = {
        "hidden_size": ("d_model", 512),
        "layers_num": ("num_layers", 6),
        "heads_num": ("num_heads", 8),
        "attention_head_size": ("d_kv", 64),
        "feedforward_size": ("d_ff", 2048),
        "hidden_act": ("dense_act_fn", "relu"),
        "max_seq_length": ("n_positions", 512),
        "layernorm_eps": ("layer_norm_epsilon", 1e-6),
        "dropout": ("dropout_rate", 0.1),
        "relative_attention_buckets_num": ("relative_attention_num_buckets", 32),
        "relative_distance": ("relative_attention_max_distance", 128),
        "tie_weights": ("tie_word_embeddings", True),
        "scale_output": ("scale_decoder_outputs", True),
    }
    decoder_keys = {"decoder_layers_num": ("num_decoder_layers", None)}
    fixed = {
        "mask": "fully_visible",
        "segments_num": 0,
        "position_embedding": "relative_buckets",
        "layernorm_kind": "rms",
        "layernorm_positioning": "pre",
        "remove_embedding_layernorm": True,
        "remove_transformer_bias": True,
        "remove_attention_scale": True,
    }
    switches = {"is_decoder": False}
    encoder = _t5_stack("encoder", "attention", "feed_forward")
    decoder = _t5_stack("decoder", "attention", "cross_attention", "feed_forward")
    heads = EncoderDecoder.heads | {"ForTokenClassification": {"": "classifier"}}
    head_needs = {"ForConditionalGeneration": {"has_decoder_bias": False}}
    endings = {"Model": "EncoderModel"}
    unprefixed = ("Model", "ForConditionalGeneration")

    def completed(self, config: Config) -> Config:
        form = config.get("feed_forward_proj", "relu")
        activation = "gelu_new" if form == "gated-gelu" else form.removeprefix("gated-")
        derived = {
            "dense_act_fn": activation,
            "is_gated_act": form.startswith("gated-"),
            # transformers 4 scales the output of a tied model, and 5 has a key for that.
            "scale_decoder_outputs": config.get("tie_word_embeddings") is not False,
            "decoder_start_token_id": config.get("pad_token_id", 0),
        }
        is_known = SYNONYMS.get(activation, activation) in OUR_ACTIVATIONS
        return super().completed(
            derived | config | ({"feed_forward_proj": None} if is_known else {})
        )

    def read(self, config: Config) -> dict[str, Any]:
        form = "gated" if config["is_gated_act"] else "dense"
        return super().read(config) | {"feed_forward": form}

    def write(self, options: TransformerOptions) -> Config:
        config, is_gated = super().write(options), options.feed_forward == "gated"
        form = "gated-" * is_gated + str(config["dense_act_fn"])
        form = form.replace("gated-gelu_new", "gated-gelu")
        return {"feed_forward_proj": form, "is_gated_act": is_gated} | config

    def spelled(self, name: str, options: TransformerOptions) -> str:
        return f"{name}_1" if name.endswith(".wi") and options.feed_forward == "gated" else name
