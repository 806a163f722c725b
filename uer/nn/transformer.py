"""The one transformer, which serves as encoder and as decoder."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from uer.data.batch import Batch, Layout, Selection, Visibility
from uer.kernels.dropout import thin
from uer.nn.attention import Attention, Plan
from uer.nn.attention_kernels import Rows, Sight, VariableLength
from uer.nn.basics import Layer, Linear, Norm, rounded_rows, with_rows
from uer.nn.cache import Cache
from uer.nn.options import TransformerOptions


class Memory(NamedTuple):
    """The encoder's states, for a decoder to attend to."""

    states: Tensor
    layout: Layout


def cross_attention(
    queries: Rows,
    memory: Memory | None,
    like: Tensor,
    options: TransformerOptions,
    cache: Cache | None,
) -> tuple[Tensor, Plan]:
    """The keys' source and the plan. After generation's first step, the cache has the keys."""
    keys = memory and Rows(memory.layout, rounded_rows(len(memory.states), like.device))
    context = with_rows(memory.states.to(like.dtype), keys.height) if memory and keys else like[:0]
    return context, Plan.of(queries, keys, Sight(), like, options, cache=cache, name="memory")


class FeedForward(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        width, bias = options.hidden_size, not options.remove_transformer_bias
        inner = options.feedforward_width
        self.activation = options.hidden_act
        self.gate = Linear(width, inner, bias) if options.feed_forward == "gated" else None
        self.up, self.down = Linear(width, inner, bias), Linear(inner, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.gate is None:
            return self.down(self.up(x, self.activation))
        return self.down(self.gate(x, self.activation) * self.up(x))


class TransformerLayer(Layer):
    def __init__(self, options: TransformerOptions, is_first: bool, is_decoder: bool) -> None:
        super().__init__()
        width = options.hidden_size
        self.pre_norm, self.rate = options.layernorm_positioning == "pre", options.dropout
        self.attention = Attention(options, within_sequence=True)
        unnormed = is_first and options.remove_first_layernorm
        self.attention_norm = nn.Identity() if unnormed else Norm(width, options)
        if is_decoder:
            self.cross_attention = Attention(options)
            self.cross_attention_norm = Norm(width, options)
        self.feed_forward = FeedForward(options)
        self.feed_forward_norm = Norm(width, options)

    def forward(
        self,
        x: Tensor,
        plan: Plan,
        cross: tuple[Tensor, Plan] | None = None,
        keep: Tensor | None = None,
        keep_early: bool = False,
    ) -> Tensor:
        """With `keep`, only those rows come out; with `keep_early`, only they are queries."""
        queries = context = self._enter(x, self.attention_norm)
        if keep is not None and keep_early:
            queries = context.index_select(0, keep)
        attended = self.attention(queries, context, plan)
        if keep is not None:
            x = x.index_select(0, keep) if self.pre_norm or not keep_early else queries
            attended = attended if keep_early else attended.index_select(0, keep)
        x = self._leave(x, attended, self.attention_norm)
        if cross is not None:
            attended = self.cross_attention(self._enter(x, self.cross_attention_norm), *cross)
            x = self._leave(x, attended, self.cross_attention_norm)
        fed = self.feed_forward(self._enter(x, self.feed_forward_norm))
        return self._leave(x, fed, self.feed_forward_norm)

    def _enter(self, x: Tensor, norm: nn.Module) -> Tensor:
        return norm(x) if self.pre_norm else x

    def _leave(self, x: Tensor, change: Tensor, norm: nn.Module) -> Tensor:
        change, scale = thin(change, self.rate if self.training else 0.0)
        x = torch.add(x, change, alpha=scale)
        return x if self.pre_norm else norm(x)


class TransformerStack(nn.Module):
    """The layers. Filler rows, which keep matrix shapes few, exist only in here."""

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
        self.norm = Norm(options.hidden_size, options) if pre_norm else nn.Identity()

    def forward(
        self,
        x: Tensor,
        batch: Batch,
        only: Selection | None = None,
        memory: Memory | None = None,
        cache: Cache | None = None,
    ) -> Iterator[Tensor]:
        """Each layer's output in turn. The last is normalised, and holds `only` those tokens."""
        options, count = self.options, len(x)
        rows = Rows(batch.layout, rounded_rows(count, x.device))
        x = with_rows(x, rows.height)
        cross = cross_attention(rows, memory, x, options, cache) if self.is_decoder else None
        plans: dict[int | None, Plan] = {}
        for index in range(options.layers_num):
            layer = self.layers[index % len(self.layers)]
            window = options.local_window if index % options.global_layer_period else None
            prefix = batch if self.visibility == "prefix" else None
            sight = Sight(self.visibility != "full", window, prefix, options.reach)
            is_last = index == options.layers_num - 1
            keep, early = None, False
            if is_last and only:
                count = len(only.tokens)
                keep = with_rows(only.tokens, rounded_rows(count, x.device))
                # The flash kernel infers a query's position from its order, so it needs them all.
                if early := not VariableLength.suits(x, options.head_size, sight):
                    plans[window] = self._plan(Rows(only.layout, len(keep)), rows, sight, x, cache)
            if window not in plans:
                plans[window] = self._plan(rows, rows, sight, x, cache)
            x = layer(x, plans[window], cross, keep, early)
            yield self.norm(x[:count]) if is_last else x[:count]

    def _plan(
        self, queries: Rows, keys: Rows, sight: Sight, x: Tensor, cache: Cache | None
    ) -> Plan:
        options, theta = self.options, None
        if options.position_embedding == "rotary":
            theta = (sight.window and options.local_rope_theta) or options.rope_theta
        name = f"attention.{sight.window}"
        return Plan.of(queries, keys, sight, x, options, theta=theta, cache=cache, name=name)
