"""Masked language modelling."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

import uer


@dataclass
class MlmOptions(uer.MaskingOptions, uer.TextOptions):
    pass


class MlmDataLoader(uer.DataLoader):
    layouts = ("documents", "labelled", "parallel")
    owns_tokens = True

    def check(self) -> None:
        self.tokenizer.id("mask")

    def annotate(self, example: uer.Example, rng: np.random.Generator) -> None:
        self.masker.mask(example, rng, "mlm")


class MlmLoss(uer.Loss):
    head_form = "masked_lm"
    fills_masks = True

    def __init__(self, encoder: uer.Encoder, schema: uer.Schema, options: MlmOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = uer.MaskedTokenHead(encoder)

    def forward(self, hidden: dict[str, Tensor], batch: uer.Batch) -> uer.Terms:
        return {"mlm": self.head.score(hidden["mlm"], batch.labels["mlm"])}


uer.register_target("mlm", MlmDataLoader, MlmLoss, uer.Trainer, MlmOptions, fixed_shapes=True)
