"""Left-to-right language modelling."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

import uer


@dataclass
class LmOptions(uer.TextOptions):
    has_lmtarget_bias: bool = uer.option(True, "give the output layer a bias")


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))


class LmDataLoader(uer.DataLoader):
    layouts = ("documents", "labelled", "parallel")
    owns_tokens = True

    def annotate(self, example: uer.Example, rng: np.random.Generator) -> None:
        # A window from inside a text starts with the token before it, in place of [CLS], and
        # predicts no [SEP]. So each token is scored once, and no false start or end is taught.
        if example.before is not None:
            example.tokens[0] = example.before
        labels = example.tokens[1:] if example.after is None else example.tokens[1:-1]
        example.predict("lm", labels, at=np.arange(len(labels)))


class LmLoss(uer.GenerativeLoss):
    head_form = "causal_lm"

    def __init__(self, encoder: uer.Encoder, schema: uer.Schema, options: LmOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = uer.VocabularyHead(encoder, bias=options.has_lmtarget_bias)

    def forward(self, hidden: dict[str, Tensor], batch: uer.Batch) -> uer.Terms:
        return {"lm": self.head.score(hidden["lm"], batch.labels["lm"])}

    def prefix_length(self, prompt: uer.Example) -> int:
        return len(prompt.tokens) - 1

    def first_states(
        self, encoder: uer.Encoder, prompts: list[uer.Example], cache: uer.Cache
    ) -> Tensor:
        without_end = [uer.Example(prompt.tokens[:-1]) for prompt in prompts]
        batch = uer.collate(without_end).to(encoder.device)
        return encoder.extend(batch, cache)[batch.layout.offsets[1:] - 1]

    def next_states(self, encoder: uer.Encoder, written: uer.Batch, cache: uer.Cache) -> Tensor:
        return encoder.extend(written, cache)


class LmTrainer(uer.Trainer):
    visibility = ("causal",)

    def metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        return {"perplexity": perplexity(metrics["loss_lm"])}


uer.register_target("lm", LmDataLoader, LmLoss, LmTrainer, LmOptions, fixed_shapes=True)
