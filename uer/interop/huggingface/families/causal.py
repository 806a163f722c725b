"""The families of left-to-right language models."""

from typing import Any

from uer.interop.huggingface.family import FUSED_ATTENTION, Config, Family, layer_types, layers
from uer.nn.options import ROPE_TURNS, TransformerOptions

TURNS_KEYS = {"llama3": ("low_freq_factor", "high_freq_factor"), "yarn": ("beta_slow", "beta_fast")}
ORIGINAL_LENGTH = "original_max_position_embeddings"
NEUTRAL_ROPE = {"rope_type": "default", "partial_rotary_factor": 1, "truncate": True}


class Causal(Family):
    target = "lm"
    fixed = {
        "mask": "causal",
        "layernorm_positioning": "pre",
        "remove_embedding_layernorm": True,
        "segments_num": 0,
        "classifier_head": "linear",
    }
    heads = {
        "ForCausalLM": {"": "lm_head"},
        "ForSequenceClassification": {"output": "score"},
        "ForTokenClassification": {"": "score"},
    }
    head_needs = {"ForCausalLM": {"has_lmtarget_bias": False}}
    poolings = {"auto": {}, "last": {}}


class Gpt2(Causal):
    name, title, prefix = "gpt2", "GPT2", "transformer."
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
    switches = {
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    }
    encoder = {
        "embedding.word": "wte",
        "embedding.position": "wpe",
        "stack.norm": "ln_f",
    } | layers(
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
    heads = Causal.heads | {"ForTokenClassification": {"": "classifier"}}
    endings = {"ForCausalLM": "LMHeadModel"}
    transposes = True

    def write(self, options: TransformerOptions) -> Config:
        return super().write(options) | {"embd_pdrop": options.dropout}


class LlamaLike(Causal):
    """Rotary settings are read in both spellings, and written in the older, which all read."""

    prefix = "model."
    keys = {
        "hidden_size": ("hidden_size", 4096),
        "layers_num": ("num_hidden_layers", 32),
        "heads_num": ("num_attention_heads", 32),
        "key_value_heads_num": ("num_key_value_heads", None),
        "attention_head_size": ("head_dim", None),
        "feedforward_size": ("intermediate_size", 11008),
        "hidden_act": ("hidden_act", "silu"),
        "max_seq_length": ("max_position_embeddings", 2048),
        "layernorm_eps": ("rms_norm_eps", 1e-6),
        "attention_dropout": ("attention_dropout", 0.0),
        "tie_weights": ("tie_word_embeddings", False),
        "rope_theta": ("rope_theta", 10000.0),
    }
    fixed = Causal.fixed | {
        "layernorm_kind": "rms",
        "position_embedding": "rotary",
        "feed_forward": "gated",
        "remove_transformer_bias": True,
        "dropout": 0.0,
    }
    foreign_switches = {
        "partial_rotary_factor": 1,
        "rope_interleaved": False,
        "sliding_window": None,
        "attention_chunk_size": None,
        "token_classification_bias": True,
    }
    encoder = {"embedding.word": "embed_tokens", "stack.norm": "norm"} | layers(
        "layers.{}.",
        {
            "attention.query": "self_attn.q_proj",
            "attention.key": "self_attn.k_proj",
            "attention.value": "self_attn.v_proj",
            "attention.output": "self_attn.o_proj",
            "attention.query_norm": "self_attn.q_norm",
            "attention.key_norm": "self_attn.k_norm",
            "attention_norm": "input_layernorm",
            "feed_forward.gate": "mlp.gate_proj",
            "feed_forward.up": "mlp.up_proj",
            "feed_forward.down": "mlp.down_proj",
            "feed_forward_norm": "post_attention_layernorm",
        },
    )

    def completed(self, config: Config) -> Config:
        config = super().completed(config)
        key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
        rope = {k: v for k, v in (config.get(key) or {}).items() if v is not None}
        rope = {"rope_type": rope.pop("type", "default")} | rope
        config["rope_theta"] = rope.pop("rope_theta", config["rope_theta"])
        if (kind := rope["rope_type"]) in ROPE_TURNS:
            length = config.get(ORIGINAL_LENGTH) or rope.get(ORIGINAL_LENGTH)
            rope[ORIGINAL_LENGTH] = length or config["max_position_embeddings"]
            rope.setdefault("factor", config["max_position_embeddings"] / rope[ORIGINAL_LENGTH])
            rope = dict(zip(TURNS_KEYS[kind], ROPE_TURNS[kind], strict=True)) | rope
        rope = {k: v for k, v in rope.items() if NEUTRAL_ROPE.get(k) != v}
        return config | {"rope_scaling": None, "rope_parameters": None, key: rope or None}

    def read(self, config: Config) -> dict[str, Any]:
        settings = super().read(config)
        rope = config["rope_scaling"] or config["rope_parameters"] or {}
        if (kind := rope.get("rope_type")) in ("linear", *ROPE_TURNS):
            settings |= {"rope_scaling": kind, "rope_factor": rope.get("factor")}
        if kind in ROPE_TURNS:
            settings["rope_slow_turns"], settings["rope_fast_turns"] = map(
                rope.get, TURNS_KEYS[kind]
            )
            settings["rope_original_length"] = rope[ORIGINAL_LENGTH]
            settings["rope_attention_factor"] = rope.get("attention_factor")
        return settings

    def write(self, options: TransformerOptions) -> Config:
        rope = {"rope_theta": options.rope_theta, "rope_scaling": self._scaling(options)}
        return super().write(options) | rope

    def implied(self, options: TransformerOptions) -> Config:
        return super().implied(options) | {
            "rope_parameters": self._scaling(options),
            "layer_types": self._layer_types(options),
        }

    @staticmethod
    def _scaling(options: TransformerOptions) -> Config | None:
        if (kind := options.rope_scaling) == "none":
            return None
        rope: Config = {"rope_type": kind, "factor": options.rope_factor}
        if kind in ROPE_TURNS:
            rope |= zip(TURNS_KEYS[kind], options.rope_turns, strict=True)
            rope[ORIGINAL_LENGTH] = options.rope_original_length
        if kind == "yarn" and options.rope_attention_factor:
            rope["attention_factor"] = options.rope_attention_factor
        return rope

    @staticmethod
    def _layer_types(options: TransformerOptions) -> list[str]:
        period = options.global_layer_period if options.local_window else 1
        return layer_types(options.layers_num, period)


class Llama(LlamaLike):
    name, title = "llama", "Llama"

    def read(self, config: Config) -> dict[str, Any]:
        attention, feed_forward = bool(config.get("attention_bias")), bool(config.get("mlp_bias"))
        return super().read(config) | {
            "remove_transformer_bias": not (attention and feed_forward),
            "attention_bias": "all" if attention else "none",
            "feed_forward_bias": feed_forward,
        }

    def write(self, options: TransformerOptions) -> Config:
        return super().write(options) | {
            "attention_bias": options.biased_projections == "all",
            "mlp_bias": options.has_feed_forward_bias,
        }

    def obstacles(self, options: TransformerOptions) -> dict[str, tuple[Any, Any]]:
        # Its config class insists on this, whatever the size of a head.
        divides = options.hidden_size % options.heads == 0
        return super().obstacles(options) | ({} if divides else {"heads_num": (options.heads, 1)})


class Mistral(LlamaLike):
    """Its window counts the query's own position, and ours does not."""

    name, title = "mistral", "Mistral"
    keys = LlamaLike.keys | {
        "key_value_heads_num": ("num_key_value_heads", 8),
        "feedforward_size": ("intermediate_size", 14336),
        "max_seq_length": ("max_position_embeddings", 131072),
    }
    fixed = LlamaLike.fixed | {"global_layer_period": 0}

    def read(self, config: Config) -> dict[str, Any]:
        window = config.get("sliding_window", 4096)
        return super().read(config) | {"local_window": window and window - 1}

    def write(self, options: TransformerOptions) -> Config:
        window = options.local_window
        return super().write(options) | {"sliding_window": window and window + 1}


class Qwen2(Mistral):
    name, title = "qwen2", "Qwen2"
    keys = LlamaLike.keys | {
        "key_value_heads_num": ("num_key_value_heads", 32),
        "feedforward_size": ("intermediate_size", 22016),
        "max_seq_length": ("max_position_embeddings", 32768),
    }
    fixed = LlamaLike.fixed | {"attention_bias": "qkv"}

    def completed(self, config: Config) -> Config:
        config = super().completed({"max_window_layers": 28} | config)
        count, types = config["num_hidden_layers"], config.get("layer_types")
        has_window = "sliding_attention" in types if types else config["max_window_layers"] < count
        if not (has_window and config.get("use_sliding_window")):
            config |= {"sliding_window": None, "use_sliding_window": False}
        is_overruled = types or not config["use_sliding_window"]
        return config | ({"max_window_layers": None} if is_overruled else {})

    def read(self, config: Config) -> dict[str, Any]:
        count, types = config["num_hidden_layers"], config.get("layer_types")
        periods = (period for period in range(count + 1) if layer_types(count, period) == types)
        return super().read(config) | {"global_layer_period": next(periods, 0)}

    def write(self, options: TransformerOptions) -> Config:
        return super().write(options) | {
            "use_sliding_window": bool(options.local_window),
            "max_window_layers": 0,
            "layer_types": self._layer_types(options),
        }


class Qwen3(Qwen2):
    name, title = "qwen3", "Qwen3"
    keys = Qwen2.keys | {"attention_head_size": ("head_dim", 128)}
    fixed = LlamaLike.fixed | {"query_key_norm": True}

    def read(self, config: Config) -> dict[str, Any]:
        bias = "all" if config.get("attention_bias") else "none"
        return super().read(config) | {"attention_bias": bias}

    def write(self, options: TransformerOptions) -> Config:
        return super().write(options) | {"attention_bias": options.biased_projections == "all"}
