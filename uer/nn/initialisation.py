"""Starting weights that skip the first, slow phase of learning."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uer.nn.decoders import TransformerDecoder
from uer.nn.embedding import Embedding
from uer.nn.encoder import Encoder
from uer.nn.encoders.transformer import TransformerEncoder
from uer.nn.heads import MaskedTokenHead, VocabularyHead
from uer.nn.options import TransformerOptions
from uer.nn.positions import rotary_frequencies
from uer.nn.transformer import TransformerStack
from uer.settings import option

# The standard deviation of a matrix is GAIN / sqrt(inputs).
GAIN = 0.8
# How sharply a head attends to its neighbour at first: the size of its queries and keys.
FOCUS = 2.1
# Learned positions start as waves in their first channels, so many times the words' deviation.
# Weaker ones are drowned as the words' vectors grow into those channels.
WAVE_CHANNELS, WAVE_AMPLITUDE = 32, 3.0
HIGHEST_FREQUENCY, LOWEST_FREQUENCY = 1.5, 0.005


@dataclass
class InitOptions:
    """Fresh weights"""

    init: Literal["bert", "modern"] = option(
        "bert",
        "bert draws all from N(0, 0.02); modern starts as a unigram model with local attention",
    )


@torch.no_grad()
def init_layers(network: nn.Module) -> None:
    stacks = [m for m in network.modules() if isinstance(m, TransformerStack) and _is_fresh(m)]
    for stack in stacks:
        for layer in stack.layers:
            _init_layer(layer, stack.options)
    if isinstance(network, Encoder) and _is_fresh(network.embedding):
        _draw_by_fan_in(network.embedding.word.weight)
    for part in network.modules():
        if not isinstance(part, TransformerEncoder | TransformerDecoder):
            continue
        if part.stack in stacks and _is_fresh(part.embedding):
            _init_learned_positions(part.embedding, part.stack)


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
        frequencies = rotary_frequencies(options.head_size, options.rope_theta)
        angles = _neighbours(options.heads, causal=False)[:, None] * frequencies
        attention.query.bias.copy_(FOCUS * torch.cat([angles.cos(), angles.sin()], 1).flatten())
        zeros = torch.zeros_like(angles[: options.key_value_heads])
        attention.key.bias.copy_(FOCUS * torch.cat([zeros + 1, zeros], 1).flatten())


def _neighbours(heads: int, causal: bool) -> Tensor:
    """How far ahead each head looks: -1, 1, -2, 2 and so on, or else only back."""
    order = torch.arange(heads)
    return -order - 1 if causal else (order // 2 + 1) * (order % 2 * 2 - 1)


def _init_learned_positions(embedding: Embedding, stack: TransformerStack) -> None:
    """Keys copy the positions' waves, and each head's queries shift them to its neighbour."""
    options, width = stack.options, stack.options.hidden_size
    count = min(WAVE_CHANNELS, options.head_size, width // 4) // 2 * 2
    if embedding.position is None or options.embedding_width != width or not count:
        return
    frequencies = torch.from_numpy(
        np.geomspace(HIGHEST_FREQUENCY, LOWEST_FREQUENCY, count // 2)
    ).float()
    angles = torch.arange(len(embedding.position.weight))[:, None] * frequencies
    deviation = embedding.word.weight[:, count:].std() * (embedding.scale or 1)
    waves = WAVE_AMPLITUDE * deviation * torch.cat([angles.cos(), angles.sin()], 1)
    embedding.position.weight.copy_(F.pad(waves, (0, width - count)))
    for table in filter(None, (embedding.word, embedding.segment)):
        table.weight[:, :count] = 0

    # The gain gives the neighbour the score that it gets under rotary positions, in a head of 64.
    amplitude = WAVE_AMPLITUDE / math.sqrt(1 + count / width * (WAVE_AMPLITUDE**2 / 2 - 1))
    divisor = 1 if options.remove_attention_scale else math.sqrt(options.head_size)
    gain = FOCUS / amplitude * math.sqrt(8 * divisor / count)
    shifts = _neighbours(options.heads, stack.visibility == "causal")[:, None] * frequencies
    cos, sin = shifts.cos().diag_embed(), shifts.sin().diag_embed()
    rotations = torch.cat([torch.cat([cos, -sin], 2), torch.cat([sin, cos], 2)], 1)
    for layer in stack.layers:
        for name, matrix in (("query", rotations), ("key", torch.eye(count))):
            weight = layer.get_parameter(f"attention.{name}.weight")
            weight.view(-1, options.head_size, width)[:, :count, :count] = gain * matrix
