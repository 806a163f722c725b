"""Starting weights that skip the first, slow phase of learning."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from uer.nn.encoder import Encoder
from uer.nn.heads import MaskedTokenHead, VocabularyHead
from uer.nn.options import TransformerOptions
from uer.nn.positions import rotary_frequencies
from uer.nn.transformer import TransformerStack
from uer.settings import option

# The standard deviation of a matrix is GAIN / sqrt(inputs).
GAIN = 0.8
# The size of query and key biases: how sharply a head attends to its neighbour at first.
FOCUS = 2.1


@dataclass
class InitOptions:
    """Fresh weights"""

    init: Literal["bert", "modern"] = option(
        "bert",
        "bert draws all from N(0, 0.02); modern starts as a unigram model with local attention",
    )


@torch.no_grad()
def init_layers(network: nn.Module) -> None:
    for part in network.modules():
        if isinstance(part, TransformerStack) and _is_fresh(part):
            for layer in part.layers:
                _init_layer(layer, part.options)
    if isinstance(network, Encoder) and _is_fresh(network.embedding):
        _draw_by_fan_in(network.embedding.word.weight)


@torch.no_grad()
def init_heads(losses: nn.Module, tokens: np.ndarray, vocab_size: int) -> None:
    """Token heads start as the unigram model. Decoders start as the encoder does."""
    init_layers(losses)
    counts = torch.from_numpy(np.bincount(tokens, minlength=vocab_size)) + 1.0
    for head in losses.modules():
        if isinstance(head, VocabularyHead) and _is_fresh(head):
            if head.bias is not None and len(head.bias) == len(counts):
                head.bias.copy_((counts / counts.sum()).log())
            if isinstance(head, MaskedTokenHead):
                nn.init.eye_(head.dense.weight)


def _is_fresh(module: nn.Module) -> bool:
    """Neither frozen nor loaded from a trained model, whose biases and norm gains have moved."""
    params = list(module.parameters())
    vectors = (param for param in params if param.dim() == 1)
    return all(p.requires_grad for p in params) and all(v.min() == v.max() for v in vectors)


def _draw_by_fan_in(weight: Tensor) -> None:
    nn.init.normal_(weight, std=GAIN / math.sqrt(weight.shape[1]))


def _init_layer(layer: Any, options: TransformerOptions) -> None:
    """The layer starts as the identity, with each head already looking at one neighbour."""
    attention, feed_forward = layer.attention, layer.feed_forward
    for linear in filter(None, (attention.value, feed_forward.up, feed_forward.gate)):
        _draw_by_fan_in(linear.weight)
    attention.output.weight.zero_()
    feed_forward.down.weight.zero_()
    if options.position_embedding == "rotary" and attention.query.bias is not None:
        # A query that is the key rotated by d positions scores highest d positions away.
        heads = torch.arange(options.heads)
        distances = (heads // 2 + 1) * (heads % 2 * 2 - 1)
        angles = distances[:, None] * rotary_frequencies(options.head_size, options.rope_theta)
        attention.query.bias.copy_(FOCUS * torch.cat([angles.cos(), angles.sin()], 1).flatten())
        zeros = torch.zeros_like(angles[: options.key_value_heads])
        attention.key.bias.copy_(FOCUS * torch.cat([zeros + 1, zeros], 1).flatten())
