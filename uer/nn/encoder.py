"""What every encoder offers."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from uer.data.batch import Batch, Layout, Selection, Visibility
from uer.nn.cache import Cache
from uer.nn.embedding import Embedding
from uer.nn.options import EncoderOptions, TransformerOptions


def last(states: Iterable[Tensor]) -> Tensor:
    return collections.deque(states, maxlen=1)[0]


def _states_at(states: Tensor, at: Tensor | None) -> Tensor:
    if at is None:
        return states
    return states.index_select(0, at.flatten()).view(*at.shape, states.shape[1])


class Encoder(nn.Module):
    """Flat tokens to hidden states. A new encoder needs `visibility_of` and `layer_states`."""

    Options: ClassVar[type] = EncoderOptions
    attends: ClassVar[bool] = False
    """Whether one position's state can stand for its sequence. If not, heads take the mean."""

    def __init__(self, options: Any, vocab_size: int) -> None:
        super().__init__()
        self.options = options
        self.hidden_size: int = options.hidden_size
        self.visibility = self.visibility_of(options)
        self.style = self.style_of(options)
        self.embedding = Embedding(self.style, vocab_size)

    @property
    def device(self) -> torch.device:
        return self.embedding.word.weight.device

    @classmethod
    def visibility_of(cls, options: Any) -> Visibility:
        """What each position's state depends on. Targets rely on this to rule out leaks."""
        return "full"

    @staticmethod
    def style_of(options: EncoderOptions) -> TransformerOptions:
        """Sizes, norms and activations for the embedding, and for heads and decoders to match."""
        if isinstance(options, TransformerOptions):
            return options
        shared = {f.name: getattr(options, f.name) for f in dataclasses.fields(EncoderOptions)}
        style = TransformerOptions(**shared)
        # Other encoders know order by their structure, so they get no table of positions.
        style.position_embedding = "rotary"
        return style

    def layer_states(self, batch: Batch) -> Iterable[Tensor]:
        """Each layer's output in turn, [tokens, hidden_size]."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """The final state of every token."""
        return last(self.layer_states(batch))

    def selected_states(self, batch: Batch, only: Selection) -> Tensor:
        """The final states of some tokens. An encoder may skip work on the others."""
        return self(batch).index_select(0, only.tokens)

    def read(self, batch: Batch) -> dict[str, Tensor]:
        """For each term, the final states at the positions that it reads."""
        if batch.read:
            states = self.selected_states(batch, batch.read)
            return {term: _states_at(states, at) for term, at in batch.read.rows.items()}
        states = self(batch)
        read = {term: _states_at(states, at) for term, at in batch.at.items()}
        return read | {term: batch.layout.mean(states) for term in batch.averaged}

    def extend(self, batch: Batch, cache: Cache) -> Tensor:
        """The states of new tokens, which follow those of earlier calls with this cache.

        This plain version computes every sequence again from its start.
        """
        layout = batch.layout
        history = cache.record("tokens", batch.tokens, layout)
        lengths = layout.positions[layout.offsets[1:] - 1] + 1
        tokens = history[torch.arange(history.shape[1], device=lengths.device) < lengths[:, None]]
        whole = Layout.of(np.array(lengths.tolist())).to(tokens.device)
        states = self(Batch(tokens, torch.zeros_like(tokens), whole))
        return states[whole.offsets[layout.rows] + layout.positions]
