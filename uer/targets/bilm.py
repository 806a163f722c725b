"""ELMo's two language models: half of each state predicts the next token, half the one before."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

import uer
from uer.targets.lm import LmOptions, perplexity


class BilmDataLoader(uer.DataLoader):
    layouts = ("documents", "labelled", "parallel")
    owns_tokens = True

    def annotate(self, example: uer.Example, rng: np.random.Generator) -> None:
        tokens, last = example.tokens, len(example.tokens) - 1
        if example.before is not None:
            tokens[0] = example.before
        if example.after is not None:
            tokens[last] = example.after
        forward = np.arange(last - (example.after is not None))
        backward = np.arange(1 + (example.before is not None), last + 1)
        at = np.concatenate([forward, backward])
        is_backward = np.arange(len(at)) >= len(forward)
        answers = tokens[np.where(is_backward, at - 1, at + 1)]
        example.predict("bilm", np.stack([answers, is_backward], axis=1), at=at)


class BilmLoss(uer.Loss):
    def __init__(self, encoder: uer.Encoder, schema: uer.Schema, options: LmOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = uer.VocabularyHead(encoder, encoder.hidden_size // 2, options.has_lmtarget_bias)

    def forward(self, hidden: dict[str, Tensor], batch: uer.Batch) -> uer.Terms:
        answers, is_backward = batch.labels["bilm"].unbind(1)
        forward, backward = hidden["bilm"].chunk(2, dim=1)
        states = torch.where(is_backward[:, None].bool(), backward, forward)
        return {"bilm": self.head.score(states, answers)}


class BilmTrainer(uer.Trainer):
    visibility = ("split",)

    def metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        return {"perplexity": perplexity(metrics["loss_bilm"])}


uer.register_target("bilm", BilmDataLoader, BilmLoss, BilmTrainer, LmOptions, fixed_shapes=True)
