"""Heads: from hidden states to logits over tokens or classes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uer.kernels.linear import linear
from uer.kernels.shapes import map_rows
from uer.kernels.vocabulary_loss import vocabulary_cross_entropy
from uer.nn.basics import INIT_STD, Dropout, Linear, build_norm
from uer.nn.decoders import Decoder
from uer.nn.encoder import Encoder
from uer.nn.losses import Term
from uer.nn.options import TransformerOptions

POOLER_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": F.relu,
    "gelu": F.gelu,
}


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
        self.scale = width**-0.5 if network.style.scale_output else None
        self.weight = words
        self.bias = nn.Parameter(torch.zeros(len(words))) if bias else None

    def transform(self, states: Tensor) -> Tensor:
        return self.projection(states)

    def _features(self, states: Tensor) -> Tensor:
        states = self.transform(states)
        return states * self.scale if self.scale else states

    def forward(self, states: Tensor) -> Tensor:
        """The logits. To train, use `score`, which never holds them all."""
        return linear(self._features(states), self.weight, self.bias)

    def score(self, states: Tensor, labels: Tensor) -> Term:
        """The cross-entropy of the logits, and how many of them pick the label."""
        states = map_rows(self._features, states)
        return Term(*vocabulary_cross_entropy(states, self.weight, self.bias, labels))


class MaskedTokenHead(VocabularyHead):
    """BERT's: a dense layer and a norm come before the vocabulary."""

    def __init__(self, encoder: Encoder) -> None:
        style = encoder.style
        super().__init__(encoder, style.embedding_width)
        self.activation = style.hidden_act
        self.dense, self.norm = _dense_and_norm(style, style.embedding_width)

    def transform(self, states: Tensor) -> Tensor:
        return self.norm(self.dense(states, self.activation))


class SequenceHead(nn.Module):
    """One state for each sequence, to logits, through the layer that `classifier_head` names."""

    indexed_by = {"output.weight": "classes", "output.bias": "classes"}

    def __init__(self, encoder: Encoder, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        width, self.form = encoder.hidden_size, encoder.style.classifier_head
        self.activation, self.dropout = encoder.style.hidden_act, Dropout(dropout)
        if self.form == "normed":
            self.dense, self.norm = _dense_and_norm(encoder.style, width)
            self.shared_by_tasks: tuple[str, ...] = ("dense", "norm")
        elif self.form != "linear":
            self.pooler, self.shared_by_tasks = Linear(width, width), ("pooler",)
        self.output = Linear(width, classes, bias=self.form != "linear")

    def forward(self, states: Tensor) -> Tensor:
        if self.form == "normed":
            states = self.norm(self.dense(states, self.activation))
        elif self.form != "linear":
            states = POOLER_ACTIVATIONS[self.form](self.pooler(states))
        return self.output(self.dropout(states))


class TagHead(nn.Module):
    """Each token's state, to logits, through the layer that `tagger_head` names."""

    indexed_by = {"weight": "classes", "bias": "classes"}

    def __init__(self, encoder: Encoder, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        width, self.form = encoder.hidden_size, encoder.style.tagger_head
        self.activation, self.dropout = encoder.style.hidden_act, Dropout(dropout)
        if self.form == "normed":
            self.dense, self.norm = _dense_and_norm(encoder.style, width)
            self.shared_by_tasks = ("dense", "norm")
        self.weight, self.bias = Linear(width, classes).parameters()

    def forward(self, states: Tensor) -> Tensor:
        if self.form == "normed":
            states = self.norm(self.dense(states, self.activation))
        return linear(self.dropout(states), self.weight, self.bias)


def _dense_and_norm(style: TransformerOptions, width: int) -> tuple[Linear, nn.Module]:
    dense = Linear(style.hidden_size, width, not style.remove_transformer_bias)
    return dense, build_norm(width, style)
