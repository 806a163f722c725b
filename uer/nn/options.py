"""The sizes and switches of encoders."""

import math
from dataclasses import dataclass
from typing import Literal

from uer.errors import UerError
from uer.settings import option

Activation = Literal["gelu", "gelu_fast", "relu", "relu_squared", "silu"]
Positions = Literal["learned", "rotary", "relative_fixed", "relative_learned", "relative_buckets"]
ROPE_TURNS = {"llama3": (1.0, 4.0), "yarn": (1.0, 32.0)}
HEAD_FORMS = ("classifier_head", "tagger_head")
"""The options that shape only the heads of tasks, and not the encoder."""


@dataclass
class EncoderOptions:
    hidden_size: int = option(768, "the width of the hidden states", minimum=2, maximum=2**17)
    emb_size: int | None = option(
        None, "the width of embeddings; by default the same", minimum=1, maximum=2**17
    )
    layers_num: int = option(12, "the number of layers", minimum=1, maximum=2**10)
    dropout: float = option(0.1, "the dropout rate; from scratch, by rule", minimum=0, maximum=0.99)
    segments_num: int = option(
        2, "segment embeddings; later segments share the last", minimum=0, maximum=2**10
    )
    remove_embedding_layernorm: bool = option(False, "do not normalise the embeddings")
    tie_weights: bool = option(True, "use the word embeddings as the output layer")

    def __post_init__(self) -> None:
        self.emb_size = self.embedding_width

    @property
    def embedding_width(self) -> int:
        return self.emb_size or self.hidden_size


@dataclass
class TransformerOptions(EncoderOptions):
    heads_num: int | None = option(
        None, "attention heads; by default one per 64 units", minimum=1, maximum=2**10
    )
    feedforward_size: int | None = option(
        None, "by default four times the width", minimum=1, maximum=2**20
    )
    max_seq_length: int = option(
        512, "rows in the table of learned positions", minimum=1, maximum=2**22
    )
    mask: Literal["fully_visible", "causal", "causal_with_prefix"] | None = option(
        None, "what a position sees; by default, what the encoder's name or the target implies"
    )
    layernorm_positioning: Literal["post", "pre"] = option(
        "post", "normalise after each residual sum, or before each sublayer"
    )
    layernorm_eps: float = option(1e-12, "added to the variance in each norm", minimum=0)
    hidden_act: Activation = option("gelu", "the activation; gelu_fast is the tanh form")
    feed_forward: Literal["dense", "gated"] = option("dense", "the feed-forward layer's form")
    attention_dropout: float | None = option(
        None, "dropout on attention weights; by default --dropout", minimum=0, maximum=0.99
    )
    position_embedding: Positions = option(
        "learned",
        "how order is encoded; relative_fixed and relative_learned add vectors to keys and "
        "values, and relative_buckets a bias to the scores",
    )
    relative_distance: int = option(
        64, "relative positions are clipped to this distance", minimum=1, maximum=2**22
    )
    rope_theta: float = option(10000.0, "the base of rotary positions", minimum=1)
    local_window: int | None = option(
        None, "in local layers, see this many positions to each side", minimum=1, maximum=2**22
    )
    local_rope_theta: float | None = option(None, "the rotary base in local layers", minimum=1)
    global_layer_period: int = option(
        3,
        "with --local_window, the first layer and every so-many-th after it see all; with 0, none",
        minimum=0,
        maximum=2**10,
    )
    remove_transformer_bias: bool = option(False, "no biases in layers and norms")
    remove_first_layernorm: bool = option(
        False, "under pre-norm, let the embeddings' norm serve as the first layer's"
    )
    parameter_sharing: bool = option(False, "use one layer's weights for all layers")
    layernorm_kind: Literal["layer", "rms"] = option(
        "layer", "rms divides by the root mean square, and has no bias"
    )
    key_value_heads_num: int | None = option(
        None, "fewer than --heads_num lets query heads share them", minimum=1, maximum=2**10
    )
    attention_head_size: int | None = option(
        None, "by default --hidden_size / --heads_num", minimum=1, maximum=2**17
    )
    query_key_norm: bool = option(False, "normalise each head's queries and keys")
    remove_attention_scale: bool = option(False, "do not divide scores by sqrt(head size)")
    attention_bias: Literal["all", "qkv", "none"] | None = option(
        None, "the projections that have a bias; by default, as --remove_transformer_bias says"
    )
    feed_forward_bias: bool | None = option(None, "by default, as --remove_transformer_bias says")
    scale_embedding: bool = option(False, "multiply word embeddings by sqrt(width)")
    scale_output: bool = option(False, "divide states by sqrt(width) before the output layer")
    relative_attention_buckets_num: int = option(
        32, "the buckets of relative_buckets", minimum=4, maximum=2**22
    )
    rope_scaling: Literal["none", "linear", "llama3", "yarn"] = option(
        "none", "how rotary positions are stretched; linear stretches every frequency"
    )
    rope_factor: float = option(1.0, "how far --rope_scaling stretches", minimum=1)
    rope_original_length: int = option(
        8192, "for llama3 and yarn, the length before stretching", minimum=1, maximum=2**22
    )
    rope_slow_turns: float | None = option(
        None, "a frequency with fewer turns in that length is stretched; by default 1", minimum=1e-6
    )
    rope_fast_turns: float | None = option(
        None, "one with more is kept; by default 4 for llama3 and 32 for yarn", minimum=1e-6
    )
    rope_attention_factor: float | None = option(
        None,
        "yarn multiplies queries and keys by this; by default 0.1 ln(factor) + 1",
        minimum=1e-6,
    )
    classifier_head: Literal["tanh", "relu", "gelu", "normed", "linear"] = option(
        "tanh", "a classifier's hidden layer: its activation, --hidden_act and a norm, or none"
    )
    tagger_head: Literal["linear", "normed"] = option("linear", "the same for a tagger")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.heads_num, self.feedforward_size = self.heads, self.feedforward_width
        if self.hidden_size % self.heads and not self.attention_head_size:
            raise UerError(
                f"--hidden_size {self.hidden_size} must be a multiple of --heads_num {self.heads}."
            )
        if self.heads % self.key_value_heads:
            raise UerError(
                f"--heads_num {self.heads} must be a multiple of --key_value_heads_num "
                f"{self.key_value_heads}."
            )
        if self.remove_first_layernorm and self.layernorm_positioning == "post":
            raise UerError("--remove_first_layernorm needs --layernorm_positioning pre.")
        self._require_sound_positions()

    def _require_sound_positions(self) -> None:
        if self.position_embedding in ("rotary", "relative_fixed") and self.head_size % 2:
            raise UerError(
                "These positions need an even --hidden_size / --heads_num, or an even "
                "--attention_head_size."
            )
        if self.rope_scaling != "none" and self.position_embedding != "rotary":
            raise UerError("--rope_scaling needs --position_embedding rotary.")
        if self.rope_scaling == "none" and self.rope_factor != 1:
            raise UerError("--rope_factor needs --rope_scaling linear, llama3 or yarn.")
        if self.rope_scaling in ROPE_TURNS and self.rope_turns[0] >= self.rope_turns[1]:
            raise UerError("--rope_slow_turns must be below --rope_fast_turns.")
        if self.position_embedding == "relative_buckets":
            if self.relative_distance <= self.relative_attention_buckets_num // 2:
                raise UerError(
                    "--relative_distance must be over half of --relative_attention_buckets_num."
                )
            if self.mask == "causal_with_prefix":
                raise UerError("--mask causal_with_prefix cannot use relative_buckets.")

    @property
    def heads(self) -> int:
        return self.heads_num or (self.hidden_size // 64 if self.hidden_size % 64 == 0 else 1)

    @property
    def feedforward_width(self) -> int:
        return self.feedforward_size or 4 * self.hidden_size

    @property
    def head_size(self) -> int:
        return self.attention_head_size or self.hidden_size // self.heads

    @property
    def key_value_heads(self) -> int:
        return self.key_value_heads_num or self.heads

    @property
    def biased_projections(self) -> str:
        return self.attention_bias or ("none" if self.remove_transformer_bias else "all")

    @property
    def has_feed_forward_bias(self) -> bool:
        given = self.feed_forward_bias
        return not self.remove_transformer_bias if given is None else given

    @property
    def rope_turns(self) -> tuple[float, float]:
        slow, fast = ROPE_TURNS[self.rope_scaling]
        return self.rope_slow_turns or slow, self.rope_fast_turns or fast

    @property
    def rope_gain(self) -> float:
        if self.rope_scaling != "yarn":
            return 1.0
        return self.rope_attention_factor or 0.1 * math.log(self.rope_factor) + 1

    def window_of(self, layer: int) -> int | None:
        """How far this layer sees to each side, if it is a local one."""
        period = self.global_layer_period
        return None if period and layer % period == 0 else self.local_window

    @property
    def relative_limit(self) -> int | None:
        """The distance at which relative positions are clipped, if they are used."""
        return self.relative_distance if self.position_embedding.startswith("relative") else None

    @property
    def position_limit(self) -> int | None:
        return self.max_seq_length if self.position_embedding == "learned" else None
