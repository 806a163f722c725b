"""Which of transformers' heads each target has."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from uer.nn.encoder import Encoder
from uer.nn.heads import MaskedTokenHead, SequenceHead, VocabularyHead

# By the ending of their class: our module, for an encoder and a number of classes.
MODULES: dict[str, Callable[[Encoder, int], nn.Module]] = {
    "ForMaskedLM": lambda encoder, _: MaskedTokenHead(encoder),
    "ForNextSentencePrediction": lambda encoder, _: SequenceHead(encoder, 2),
    "LMHeadModel": lambda encoder, _: VocabularyHead(encoder, bias=False),
    "ForSequenceClassification": SequenceHead,
    "ForTokenClassification": lambda encoder, classes: nn.Linear(encoder.hidden_size, classes),
}


class Head(NamedTuple):
    kind: str
    pipeline: str | None
    labels: str | None = None
    """The schema's column that names its classes."""

    @property
    def classifies(self) -> bool:
        return self.kind.endswith("Classification")

    @property
    def scores_tokens(self) -> bool:
        return "LM" in self.kind


# A model with several is exported with the first, and BERT with both of its own.
HEADS = {
    "cls": Head("ForSequenceClassification", "text-classification", "label"),
    "regression": Head("ForSequenceClassification", "text-classification"),
    "ner": Head("ForTokenClassification", "token-classification", "tag"),
    "mlm": Head("ForMaskedLM", "fill-mask"),
    "lm": Head("LMHeadModel", "text-generation"),
    "nsp": Head("ForNextSentencePrediction", None),
}
