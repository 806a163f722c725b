"""transformers' name for each form of head that a Loss may declare."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from uer.model.target import HeadForm
from uer.nn.encoder import Encoder
from uer.nn.heads import MaskedTokenHead, SequenceHead, TagHead, VocabularyHead


class Head(NamedTuple):
    kind: str
    """How the name of its class ends."""
    pipeline: str | None
    module: Callable[[Encoder, int], nn.Module]
    """Our module of this form, for an encoder and a number of classes."""
    option: str | None = None
    """The option that decides the module's layers."""

    @property
    def classifies(self) -> bool:
        return self.kind.endswith("Classification")

    @property
    def generates(self) -> bool:
        return str(self.pipeline).endswith("generation")


CLASSIFIER = Head(
    "ForSequenceClassification", "text-classification", SequenceHead, "classifier_head"
)
# A model with several is exported with the first, and BERT with both of its own.
HEADS: dict[HeadForm, Head] = {
    "classifier": CLASSIFIER,
    "regressor": CLASSIFIER,
    "tagger": Head("ForTokenClassification", "token-classification", TagHead, "tagger_head"),
    "seq2seq_lm": Head(
        "ForConditionalGeneration", "text2text-generation", lambda e, _: VocabularyHead(e)
    ),
    "masked_lm": Head("ForMaskedLM", "fill-mask", lambda e, _: MaskedTokenHead(e)),
    "causal_lm": Head("ForCausalLM", "text-generation", lambda e, _: VocabularyHead(e, bias=False)),
    "next_sentence": Head(
        "ForNextSentencePrediction", None, lambda e, _: SequenceHead(e, 2), "classifier_head"
    ),
}
PRETRAINING_HEADS = ["masked_lm", "next_sentence"]
