"""Left-to-right language modelling."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from uer.data.batch import Batch, collate
from uer.data.example import Example
from uer.data.loader import DataLoader, TextOptions
from uer.data.schema import Schema
from uer.model.generation import GenerativeLoss
from uer.model.target import Terms, Trainer, register_target
from uer.nn.cache import Cache
from uer.nn.encoder import Encoder
from uer.nn.heads import VocabularyHead
from uer.settings import option


@dataclass
class LmOptions(TextOptions):
    has_lmtarget_bias: bool = option(True, "give the output layer a bias")


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))


class LmDataLoader(DataLoader):
    layouts = ("documents", "labelled", "parallel")
    owns_tokens = True

    def annotate(self, example: Example, rng: np.random.Generator) -> None:
        # Where a window cuts a text, no start or end is taught, and each token is scored once.
        if example.before is not None:
            example.tokens[0] = example.before
        labels = example.tokens[1:] if example.after is None else example.tokens[1:-1]
        example.predict("lm", labels, at=np.arange(len(labels)))


class LmLoss(GenerativeLoss):
    def __init__(self, encoder: Encoder, schema: Schema, options: LmOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = VocabularyHead(encoder, bias=options.has_lmtarget_bias)

    def forward(self, hidden: dict[str, Tensor], batch: Batch) -> Terms:
        return {"lm": self.head.score(hidden["lm"], batch.labels["lm"])}

    def prefix_length(self, prompt: Example) -> int:
        return len(prompt.tokens) - 1

    def first_states(self, encoder: Encoder, prompts: list[Example], cache: Cache) -> Tensor:
        batch = collate([Example(prompt.tokens[:-1]) for prompt in prompts]).to(
            self.head.weight.device
        )
        return encoder.extend(batch, cache)[batch.layout.offsets[1:] - 1]

    def next_states(self, encoder: Encoder, written: Batch, cache: Cache) -> Tensor:
        return encoder.extend(written, cache)


class LmTrainer(Trainer):
    visibility = ("causal",)

    def metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        return {"perplexity": perplexity(metrics["loss_lm"])}


register_target("lm", LmDataLoader, LmLoss, LmTrainer, LmOptions)
