"""The one transformer, which serves as encoder and as decoder."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor, nn

from uer.data.batch import Batch, Layout, Selection, Visibility
from uer.kernels.precision import compute_dtype
from uer.kernels.shapes import with_few_shapes
from uer.nn.attention import Attention, AttentionSetup, attention_spec
from uer.nn.basics import Dropout, Layer, Linear, apply_gated, build_norm
from uer.nn.cache import Cache
from uer.nn.options import TransformerOptions
from uer.nn.positions import BucketBias, Rotation


class Memory(NamedTuple):
    """The encoder's states, for a decoder to attend to."""

    states: Tensor
    layout: Layout


class FeedForward(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        width, bias = options.hidden_size, options.has_feed_forward_bias
        inner = options.feedforward_width
        self.activation = options.hidden_act
        self.gate = Linear(width, inner, bias) if options.feed_forward == "gated" else None
        self.up, self.down = Linear(width, inner, bias), Linear(inner, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.gate is None:
            return self.down(self.up(x, self.activation))
        return self.down(apply_gated(x, self.gate, self.up, self.activation))


class TransformerLayer(Layer):
    takes_half_weights = True

    def __init__(self, options: TransformerOptions, is_first: bool, is_decoder: bool) -> None:
        super().__init__()
        width = options.hidden_size
        self.pre_norm = options.layernorm_positioning == "pre"
        self.dropout = Dropout(options.dropout)
        self.attention = Attention(options, is_self_attention=True)
        skips_norm = is_first and options.remove_first_layernorm
        self.attention_norm = nn.Identity() if skips_norm else build_norm(width, options)
        if is_decoder:
            self.cross_attention = Attention(options)
            self.cross_attention_norm = build_norm(width, options)
        self.feed_forward = FeedForward(options)
        self.feed_forward_norm = build_norm(width, options)

    def forward(
        self,
        x: Tensor,
        setup: AttentionSetup,
        context: Tensor | None = None,
        cross: tuple[AttentionSetup, Tensor] | None = None,
    ) -> Tensor:
        """`x` attends to itself or, if it holds only some tokens, to the `context` of all.

        In a decoder, `cross` holds the setup and the states for attending to the encoder.
        """
        if self.pre_norm:
            context = None if context is None else self.attention_norm(context)
            x = x + self.dropout(self.attention(self.attention_norm(x), setup, context))
            if cross is not None:
                x = x + self.dropout(self.cross_attention(self.cross_attention_norm(x), *cross))
            return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))

        x = self.attention_norm(x + self.dropout(self.attention(x, setup, context)))
        if cross is not None:
            x = self.cross_attention_norm(x + self.dropout(self.cross_attention(x, *cross)))
        return self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))


class TransformerStack(nn.Module):
    def __init__(
        self, options: TransformerOptions, visibility: Visibility, is_decoder: bool
    ) -> None:
        super().__init__()
        self.options, self.visibility, self.is_decoder = options, visibility, is_decoder
        distinct = 1 if options.parameter_sharing else options.layers_num
        self.layers = nn.ModuleList(
            TransformerLayer(options, index == 0, is_decoder) for index in range(distinct)
        )
        pre_norm = options.layernorm_positioning == "pre"
        self.norm = build_norm(options.hidden_size, options) if pre_norm else nn.Identity()
        has_buckets = options.position_embedding == "relative_buckets"
        self.position_bias = BucketBias(options, visibility != "full") if has_buckets else None

    @with_few_shapes
    def forward(
        self,
        x: Tensor,
        batch: Batch,
        *,
        only: Selection | None = None,
        memory: Memory | None = None,
        cache: Cache | None = None,
    ) -> Iterator[Tensor]:
        """Each layer's output in turn or, with `only`, just the last layer's at those tokens."""
        options = self.options
        if self.is_decoder:
            cross_setup, encoded = cross_attention_inputs(x, batch.layout, memory, options, cache)
        setups: dict[int | None, AttentionSetup] = {}
        for index in range(options.layers_num):
            layer = self.layers[index % len(self.layers)]
            is_last = index == options.layers_num - 1
            window = options.window_of(index)
            context = None
            if is_last and only:
                # No later layer reads the other tokens, so they serve only as keys and values.
                x, context = x.index_select(0, only.tokens), x
                setups[window] = self._setup(x, only.layout, batch, window, cache)
            elif window not in setups:
                setups[window] = self._setup(x, batch.layout, batch, window, cache)
            cross = (cross_setup.for_layer(index), encoded) if self.is_decoder else None
            x = layer(x, setups[window].for_layer(index), context, cross)
            if is_last:
                yield self.norm(x)
            elif not only:
                yield x

    def _setup(
        self, x: Tensor, queries: Layout, batch: Batch, window: int | None, cache: Cache | None
    ) -> AttentionSetup:
        options = self.options
        spec = attention_spec(
            options,
            causal=self.visibility != "full",
            window=window,
            prefix_segments=batch.segments if self.visibility == "prefix" else None,
            relative_distance=options.relative_limit,
            position_bias=None if self.position_bias is None else self.position_bias(),
        )
        rotations = None
        if options.position_embedding == "rotary":
            theta = (window and options.local_rope_theta) or options.rope_theta
            rotations = (
                Rotation(queries.positions, options, theta, compute_dtype(x)),
                Rotation(batch.layout.positions, options, theta, compute_dtype(x)),
            )
        return AttentionSetup.of(queries, batch.layout, spec, x, cache, "attention", rotations)


def cross_attention_inputs(
    x: Tensor,
    layout: Layout,
    memory: Memory | None,
    options: TransformerOptions,
    cache: Cache | None,
) -> tuple[AttentionSetup, Tensor]:
    """The setup and the context. After generation's first step, the cache replaces `memory`."""
    context, keys = (memory.states.to(x.dtype), memory.layout) if memory else (x[:0], None)
    return AttentionSetup.of(layout, keys, attention_spec(options), x, cache, "memory"), context
