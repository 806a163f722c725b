"""The sizes and switches of encoders."""

from dataclasses import dataclass
from typing import Literal

from uer.errors import UerError
from uer.settings import option


@dataclass
class EncoderOptions:
    hidden_size: int = option(768, "the width of the hidden states", minimum=2, maximum=2**17)
    emb_size: int | None = option(
        None, "the width of embeddings; by default the same", minimum=1, maximum=2**17
    )
    layers_num: int = option(12, "the number of layers", minimum=1, maximum=2**10)
    dropout: float = option(0.1, "the dropout rate", minimum=0, maximum=0.99)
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
    hidden_act: Literal["gelu", "gelu_fast", "relu", "silu"] = option(
        "gelu", "the activation; gelu_fast is the tanh form"
    )
    feed_forward: Literal["dense", "gated"] = option("dense", "the feed-forward layer's form")
    attention_dropout: float | None = option(
        None, "dropout on attention weights; by default --dropout", minimum=0, maximum=0.99
    )
    position_embedding: Literal["learned", "rotary", "relative_fixed", "relative_learned"] = option(
        "learned", "how order is encoded; the relative forms are NEZHA's, in keys and values"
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
        "with --local_window, the first layer and every so-many-th after it see all",
        minimum=1,
        maximum=2**10,
    )
    remove_transformer_bias: bool = option(False, "no biases in layers and norms")
    remove_first_layernorm: bool = option(
        False, "under pre-norm, let the embeddings' norm serve as the first layer's"
    )
    parameter_sharing: bool = option(False, "use one layer's weights for all layers")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.heads_num, self.feedforward_size = self.heads, self.feedforward_width
        if self.hidden_size % self.heads:
            raise UerError(
                f"--hidden_size {self.hidden_size} must be a multiple of --heads_num {self.heads}."
            )
        if self.position_embedding in ("rotary", "relative_fixed") and self.head_size % 2:
            raise UerError("These positions need an even --hidden_size / --heads_num.")
        if self.remove_first_layernorm and self.layernorm_positioning == "post":
            raise UerError("--remove_first_layernorm needs --layernorm_positioning pre.")

    @property
    def heads(self) -> int:
        return self.heads_num or (self.hidden_size // 64 if self.hidden_size % 64 == 0 else 1)

    @property
    def feedforward_width(self) -> int:
        return self.feedforward_size or 4 * self.hidden_size

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.heads

    @property
    def relative_limit(self) -> int | None:
        """The distance at which relative positions are clipped, if they are used."""
        return self.relative_distance if self.position_embedding.startswith("relative") else None

    @property
    def position_limit(self) -> int | None:
        return self.max_seq_length if self.position_embedding == "learned" else None
