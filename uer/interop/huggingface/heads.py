"""transformers' name for each form of head that a Loss may declare."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from uer.model.target import HeadForm
from uer.nn.encoder import Encoder
from uer.nn.heads import MaskedTokenHead, SequenceHead, VocabularyHead


class Head(NamedTuple):
    kind: str
    """How the name of its class ends."""
    pipeline: str | None
    module: Callable[[Encoder, int], nn.Module]
    """Our module of this form, for an encoder and a number of classes."""

    @property
    def classifies(self) -> bool:
        return self.kind.endswith("Classification")


def _tagger(encoder: Encoder, classes: int) -> nn.Module:
    return nn.Linear(encoder.hidden_size, classes)


# A model with several is exported with the first, and BERT with both of its own.
HEADS: dict[HeadForm, Head] = {
    "classifier": Head("ForSequenceClassification", "text-classification", SequenceHead),
    "regressor": Head("ForSequenceClassification", "text-classification", SequenceHead),
    "tagger": Head("ForTokenClassification", "token-classification", _tagger),
    "masked_lm": Head("ForMaskedLM", "fill-mask", lambda e, _: MaskedTokenHead(e)),
    "causal_lm": Head("LMHeadModel", "text-generation", lambda e, _: VocabularyHead(e, bias=False)),
    "next_sentence": Head("ForNextSentencePrediction", None, lambda e, _: SequenceHead(e, 2)),
}
PRETRAINING_HEADS = ["masked_lm", "next_sentence"]
