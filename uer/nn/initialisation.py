"""Starting weights that skip the first, slow phase of learning."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from uer.nn.aiming import Aiming
from uer.nn.attention import Attention
from uer.nn.basics import INIT_STD
from uer.nn.decoders import Decoder, TransformerDecoder
from uer.nn.encoder import Encoder
from uer.nn.encoders.transformer import TransformerEncoder
from uer.nn.heads import MaskedTokenHead, VocabularyHead
from uer.nn.options import TransformerOptions
from uer.nn.token_counts import TokenCounts
from uer.settings import option

# The standard deviation of a matrix is its gain / sqrt(inputs).
LAYER_GAIN, WORD_GAIN, CROSS_GAIN = 0.8, 1.6, 1.4
NORMS = (nn.LayerNorm, nn.RMSNorm)


@dataclass
class InitOptions:
    """Fresh weights"""

    init: Literal["modern", "bert"] = option(
        "modern",
        "modern starts from the corpus's counts, with local attention; "
        "bert draws all from N(0, 0.02)",
    )


class FastStart:
    """`counts` are by what a table's rows stand for: "tokens" or "target tokens"."""

    def __init__(self, counts: Mapping[str, TokenCounts], reads_pairs: bool = False) -> None:
        self.counts, self.reads_pairs = counts, reads_pairs

    @torch.no_grad()
    def apply(self, network: nn.Module) -> None:
        for part in [part for part in network.modules() if _is_fresh(part)]:
            if isinstance(part, Encoder | Decoder) and _claim(part):
                self._start_network(part)
            elif isinstance(part, VocabularyHead):
                self._start_head(part)

    def _start_network(self, network: Encoder | Decoder) -> None:
        embedding = network.embedding
        if _claim(embedding.word):
            if not _is_as_drawn(embedding.word.weight):  # A plugin has brought its own vectors.
                return
            self._start_words(embedding.word.weight, embedding.indexed_by["word.weight"])
        if isinstance(network, TransformerEncoder | TransformerDecoder):
            self._start_transformer(network)
        if isinstance(network, Decoder) or network.visibility == "causal":
            _avoid_echo(network)

    def _counts_of(self, table: Tensor, rows: str) -> TokenCounts | None:
        """None for a table of a plugin's own vocabulary."""
        counts = self.counts.get(rows)
        return counts if counts and len(counts.counts) == len(table) else None

    def _start_words(self, table: Tensor, rows: str) -> None:
        counts = self._counts_of(table, rows)
        vectors = counts.word_vectors(table.shape[1]) if counts else torch.randn_like(table)
        table.copy_(vectors * word_deviation(table.shape[1]))

    def _start_transformer(self, network: TransformerEncoder | TransformerDecoder) -> None:
        """Each layer starts as the identity, but for a decoder's view of the source."""
        layers: Any = network.stack.layers
        for layer in layers:
            attention, feed_forward = layer.attention, layer.feed_forward
            for linear in filter(None, (attention.value, feed_forward.up, feed_forward.gate)):
                _draw(linear, LAYER_GAIN)
            attention.output.weight.zero_()
            feed_forward.down.weight.zero_()
            if network.stack.is_decoder:
                _start_cross_attention(layer.cross_attention, network.stack.options)
        aiming = Aiming(
            network.embedding, network.stack, word_deviation(network.style.embedding_width)
        )
        aiming.at_neighbours()
        if self.reads_pairs:
            aiming.across_pairs()

    def _start_head(self, head: VocabularyHead) -> None:
        """It starts as the unigram model."""
        counts = self._counts_of(head.weight, head.indexed_by["weight"])
        if counts and head.bias is not None:
            head.bias.copy_(counts.log_frequencies)
        if isinstance(head, MaskedTokenHead):
            nn.init.eye_(head.dense.weight)


def _start_cross_attention(attention: Attention, options: TransformerOptions) -> None:
    """A decoder that hears the source only faintly and evenly is slow to learn an alignment."""
    unscaled = options.head_size**-0.5 if options.remove_attention_scale else 1
    _draw(attention.query, CROSS_GAIN * unscaled)
    _draw(attention.key, CROSS_GAIN)
    _draw(attention.value, CROSS_GAIN)
    _draw(attention.output, CROSS_GAIN * math.sqrt(2 / options.layers_num))


def _avoid_echo(network: Encoder | Decoder) -> None:
    """Through shortcuts and a tied head, each token would be sure to predict itself.

    Turning half of the last norm's gains around makes a word's state orthogonal to its vector.
    """
    style, own = network.style, set(network.embedding.modules())
    norms = [part for part in network.modules() if isinstance(part, NORMS) and part not in own]
    norms = [norm for norm in norms if norm.weight is not None]
    is_shared = style.parameter_sharing and style.layernorm_positioning == "post"
    if norms and style.tie_weights and not is_shared:
        norms[-1].weight[1::2] = -1


def _is_fresh(module: nn.Module) -> bool:
    """Neither frozen nor loaded from a trained model, whose norms and output bias have moved."""
    vectors = [p for part in module.modules() if isinstance(part, NORMS) for p in part.parameters()]
    if isinstance(module, VocabularyHead) and module.bias is not None:
        vectors.append(module.bias)
    is_frozen = not all(param.requires_grad for param in module.parameters())
    return not is_frozen and all(vector.min() == vector.max() for vector in vectors)


def _is_as_drawn(table: Tensor) -> bool:
    """Whether its deviation is that of a new table, within six standard errors."""
    return abs(table.std().item() / INIT_STD - 1) < max(6 / math.sqrt(2 * table.numel()), 0.01)


def _claim(module: nn.Module) -> bool:
    """True only the first time, since a Loss may share or copy parts of the encoder."""
    is_first = not vars(module).get("is_started")
    vars(module)["is_started"] = True
    return is_first


def _draw(linear: nn.Linear, gain: float) -> None:
    nn.init.normal_(linear.weight, std=gain / math.sqrt(linear.in_features))


def word_deviation(width: int) -> float:
    return WORD_GAIN / math.sqrt(width)
