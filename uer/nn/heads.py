"""Heads: from hidden states to logits over tokens or classes."""

import torch
from torch import Tensor, nn

from uer.kernels.linear import linear
from uer.kernels.shapes import map_rows
from uer.kernels.vocabulary_loss import vocabulary_cross_entropy
from uer.nn.basics import INIT_STD, Dropout, Linear, build_norm
from uer.nn.decoders import Decoder
from uer.nn.encoder import Encoder
from uer.nn.losses import Term


class VocabularyHead(nn.Module):
    """Logits over a network's vocabulary, from states of `width`: by default, its hidden size."""

    def __init__(
        self, network: Encoder | Decoder, width: int | None = None, bias: bool = True
    ) -> None:
        super().__init__()
        words, width = network.embedding.word.weight, width or network.style.hidden_size
        vocabulary = network.embedding.indexed_by["word.weight"]
        self.indexed_by = {"weight": vocabulary, "bias": vocabulary}
        self.projection: nn.Module = nn.Identity()
        if not network.style.tie_weights:
            words = nn.Parameter(torch.randn(len(words), width) * INIT_STD)
        elif width != words.shape[1]:
            self.projection = nn.Linear(width, words.shape[1], bias=False)
        self.weight = words
        self.bias = nn.Parameter(torch.zeros(len(words))) if bias else None

    def transform(self, states: Tensor) -> Tensor:
        return self.projection(states)

    def forward(self, states: Tensor) -> Tensor:
        """The logits. To train, use `score`, which never holds them all."""
        return linear(self.transform(states), self.weight, self.bias)

    def score(self, states: Tensor, labels: Tensor) -> Term:
        """The cross-entropy of the logits, and how many of them pick the label."""
        states = map_rows(self.transform, states)
        return Term(*vocabulary_cross_entropy(states, self.weight, self.bias, labels))


class MaskedTokenHead(VocabularyHead):
    """BERT's: a dense layer and a norm come before the vocabulary."""

    def __init__(self, encoder: Encoder) -> None:
        style = encoder.style
        super().__init__(encoder, style.embedding_width)
        self.activation = style.hidden_act
        self.dense = Linear(
            style.hidden_size, style.embedding_width, not style.remove_transformer_bias
        )
        self.norm = build_norm(style.embedding_width, style)

    def transform(self, states: Tensor) -> Tensor:
        return self.norm(self.dense(states, self.activation))


class SequenceHead(nn.Module):
    """BERT's pooler and a linear layer: one state for each sequence, to logits."""

    indexed_by = {"output.weight": "classes", "output.bias": "classes"}
    shared_by_tasks = ("pooler",)

    def __init__(self, encoder: Encoder, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.pooler = Linear(encoder.hidden_size, encoder.hidden_size)
        self.output = Linear(encoder.hidden_size, classes)

    def forward(self, states: Tensor) -> Tensor:
        return self.output(self.dropout(self.pooler(states).tanh()))
