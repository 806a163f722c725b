"""Masked language modelling."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from uer import (
    Batch,
    DataLoader,
    Encoder,
    Example,
    Loss,
    MaskedTokenHead,
    MaskingOptions,
    Schema,
    Terms,
    TextOptions,
    Trainer,
    register_target,
)


@dataclass
class MlmOptions(MaskingOptions, TextOptions):
    pass


class MlmDataLoader(DataLoader):
    layouts = ("documents", "labelled", "parallel")
    owns_tokens = True

    def check(self) -> None:
        self.tokenizer.id("mask")

    def annotate(self, example: Example, rng: np.random.Generator) -> None:
        self.masker.mask(example, rng, "mlm")


class MlmLoss(Loss):
    head_form = "masked_lm"
    fills_masks = True

    def __init__(self, encoder: Encoder, schema: Schema, options: MlmOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = MaskedTokenHead(encoder)

    def forward(self, hidden: dict[str, Tensor], batch: Batch) -> Terms:
        return {"mlm": self.head.score(hidden["mlm"], batch.labels["mlm"])}


register_target("mlm", MlmDataLoader, MlmLoss, Trainer, MlmOptions)
