"""Starting weights with which attention already looks where it would take longest to learn to.

Each head looks at one neighbour. What the heads need for that is kept in channels of the
embeddings that the words' vectors leave at zero.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uer.nn.basics import INIT_STD
from uer.nn.embedding import Embedding
from uer.nn.positions import rotary_frequencies, sinusoids
from uer.nn.transformer import TransformerStack

# How sharply a head attends to its neighbour: the size of its queries and keys, in a head of 64.
FOCUS = 2.1
# The score that a head with relative buckets gives its neighbour, and one of pairs an equal token.
NEIGHBOUR_SCORE, MATCH_SCORE = 5.0, 12.0
# Amplitudes are multiples of the words' deviation. Weaker signals drown as the words' vectors grow.
WAVE_AMPLITUDE, CONSTANT_AMPLITUDE, SEGMENT_AMPLITUDE, OVERLAP_GAIN = 3.0, 4.0, 3.0, 3.0
HIGHEST_FREQUENCY, LOWEST_FREQUENCY = 1.5, 0.005
# Waves take the first channels.
MOST_WAVE_CHANNELS, CONSTANT_CHANNEL, SEGMENT_CHANNEL, OVERLAP_CHANNEL = 32, -1, -2, -3
FEWEST_CHANNELS, FEWEST_HEADS_FOR_PAIRS = 16, 4


class Aiming:
    def __init__(self, embedding: Embedding, stack: TransformerStack, deviation: float) -> None:
        """`deviation` is that of the words' table."""
        self.embedding, self.stack, self.options = embedding, stack, stack.options
        options, self.deviation = self.options, deviation * (embedding.scale or 1)
        layers: Any = stack.layers
        self.attentions = [layer.attention for layer in layers]
        self.divisor = 1 if options.remove_attention_scale else math.sqrt(options.head_size)
        self.has_channels = options.embedding_width == options.hidden_size >= FEWEST_CHANNELS
        order = torch.arange(options.heads)
        alternating = (order // 2 + 1) * (order % 2 * 2 - 1)
        self.distances = -order - 1 if stack.visibility == "causal" else alternating
        """How far ahead each head looks: -1, 1, -2, 2 and so on, or else only back."""

    def at_neighbours(self) -> None:
        match self.options.position_embedding:
            case "learned":
                self._by_waves()
            case "rotary":
                self._by_rotation()
            case "relative_buckets":
                self._by_buckets()
            case _:
                self._by_relative_vectors()

    def across_pairs(self) -> None:
        """Lets the first position see how many of its words the second text shares with the first.

        That is the first clue to whether two texts belong together. It takes two heads, and neither
        is of use without the other, so gradients lead to them only very slowly.
        """
        options, segments = self.options, self.embedding.segment
        has_heads = options.key_value_heads == options.heads >= FEWEST_HEADS_FOR_PAIRS
        has_channels = self.has_channels and 2 * options.head_size <= options.hidden_size
        has_room = has_channels and has_heads and len(self.attentions) > 1
        if not has_room or segments is None or len(segments.weight) < 2:
            return
        self._clear([SEGMENT_CHANNEL, OVERLAP_CHANNEL])
        segments.weight.zero_()[:, SEGMENT_CHANNEL] = SEGMENT_AMPLITUDE * self.deviation
        segments.weight[0] *= -1
        size, first, second = options.head_size, *self.attentions[:2]
        head = (options.heads - 1) * size
        for attention in (first, second):
            for part in (attention.query, attention.key):
                for param in part.parameters():
                    param[head:] = 0
            # With queries and keys both at zero, neither would ever get a gradient.
            attention.key.weight[head:].normal_(std=INIT_STD)
            attention.value.weight[head] = 0
            attention.output.weight[OVERLAP_CHANNEL, head] = OVERLAP_GAIN

        # In the first layer, each token attends to its equals, and notes which text they are in.
        words = slice(self._wave_channels, OVERLAP_CHANNEL)
        read = torch.eye(size, first.key.weight[:, words].shape[1])
        if options.position_embedding == "rotary":  # Units that turn fast would match only nearby.
            read.view(2, size // 2, -1)[:, : size // 4] = 0
        gain = math.sqrt(MATCH_SCORE * self.divisor / read.sum()) / self._normalised(1)
        for part in (first.query, first.key):
            part.weight[head:, words] += gain * read
        first.value.weight[head, SEGMENT_CHANNEL] = 1
        # In the second, each token averages those notes over the other text. Rotary positions turn
        # a head's last unit the least.
        second.key.weight[-1] = 0
        second.query.weight[-1, SEGMENT_CHANNEL] = -self.divisor / SEGMENT_AMPLITUDE
        second.key.weight[-1, SEGMENT_CHANNEL] = second.value.weight[head, OVERLAP_CHANNEL] = 1

    def _by_waves(self) -> None:
        """Keys copy the positions' waves, and each head's queries shift them to its neighbour."""
        options, count, table = self.options, self._wave_channels, self.embedding.position
        if table is None or not count:
            return
        frequencies = torch.from_numpy(
            np.geomspace(HIGHEST_FREQUENCY, LOWEST_FREQUENCY, count // 2)
        ).float()
        angles = torch.arange(len(table.weight))[:, None] * frequencies
        waves = WAVE_AMPLITUDE * self.deviation * torch.cat([angles.cos(), angles.sin()], 1)
        table.weight.copy_(F.pad(waves, (0, options.hidden_size - count)))
        self._clear(list(range(count)))

        gain = self._focus(count) / self._normalised(WAVE_AMPLITUDE)
        shifts = self.distances[:, None] * frequencies
        cos, sin = shifts.cos().diag_embed(), shifts.sin().diag_embed()
        rotations = torch.cat([torch.cat([cos, -sin], 2), torch.cat([sin, cos], 2)], 1)
        for attention in self.attentions:
            for part, matrix in ((attention.query, rotations), (attention.key, torch.eye(count))):
                part.weight.unflatten(0, (-1, options.head_size))[:, :count, :count] = gain * matrix

    def _by_rotation(self) -> None:
        """A query that is the key rotated by d positions scores highest d positions away."""
        options, focus = self.options, self._focus(self.options.head_size)
        angles = self.distances[:, None] * rotary_frequencies(options.head_size, options.rope_theta)
        for name, turns in (("query", angles), ("key", 0 * angles[: options.key_value_heads])):
            self._add_constant(name, focus * torch.cat([turns.cos(), turns.sin()], 1))

    def _by_relative_vectors(self) -> None:
        """The vectors are sinusoids, and each head's query is that of its neighbour."""
        size, limit = self.options.head_size, self.options.relative_distance
        table = sinusoids(2 * limit + 1, size + size % 2)[:, :size]
        for attention in self.attentions:
            attention.relative.copy_(table)
        wanted = table[self.distances.clamp(-limit, limit) + limit]
        self._add_constant("query", self._focus(size) ** 2 * wanted)

    def _by_buckets(self) -> None:
        bias, limit = self.stack.position_bias, self.options.relative_distance
        assert bias is not None
        buckets = bias.buckets[self.distances.clamp(-limit, limit) + limit]
        bias.weight[buckets, torch.arange(len(buckets))] = NEIGHBOUR_SCORE

    def _add_constant(self, name: str, vectors: Tensor) -> None:
        """Through the projection's bias, or else a channel that is the same in all words."""
        parts = [attention.get_submodule(name) for attention in self.attentions]
        if parts[0].bias is not None:
            for part in parts:
                part.bias.copy_(vectors.flatten())
        elif self.has_channels:
            self._clear([CONSTANT_CHANNEL])
            value = CONSTANT_AMPLITUDE * self.deviation / (self.embedding.scale or 1)
            self.embedding.word.weight[:, CONSTANT_CHANNEL] = value
            for part in parts:
                weight = vectors.flatten() / self._normalised(CONSTANT_AMPLITUDE)
                part.weight[:, CONSTANT_CHANNEL] = weight

    @property
    def _wave_channels(self) -> int:
        if not self.has_channels or self.embedding.position is None:
            return 0
        most = min(MOST_WAVE_CHANNELS, self.options.head_size, self.options.hidden_size // 4)
        return most // 2 * 2

    def _focus(self, units: int) -> float:
        """The size of queries and keys at which so many units score as FOCUS does in 64."""
        return FOCUS * math.sqrt(8 * self.divisor / units)

    def _clear(self, channels: list[int]) -> None:
        for table in filter(None, (self.embedding.word, self.embedding.segment)):
            table.weight[:, channels] = 0

    def _normalised(self, amplitude: float) -> float:
        """What a norm makes of a channel with this amplitude."""
        embedding = self.embedding
        power = embedding.word.weight.square().mean() * (embedding.scale or 1) ** 2
        for table in filter(None, (embedding.position, embedding.segment)):
            power += table.weight.square().mean()
        return amplitude * self.deviation / math.sqrt(power)
