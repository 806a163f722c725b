"""Masked language modelling."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from uer.data.batch import Batch
from uer.data.example import Example
from uer.data.loader import DataLoader, TextOptions
from uer.data.masking import MaskingOptions
from uer.data.schema import Schema
from uer.model.target import Loss, Terms, Trainer, register_target
from uer.nn.encoder import Encoder
from uer.nn.heads import MaskedTokenHead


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
    def __init__(self, encoder: Encoder, schema: Schema, options: MlmOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = MaskedTokenHead(encoder)

    def forward(self, hidden: dict[str, Tensor], batch: Batch) -> Terms:
        return {"mlm": self.head.score(hidden["mlm"], batch.labels["mlm"])}


class MlmTrainer(Trainer):
    pass


register_target("mlm", MlmDataLoader, MlmLoss, MlmTrainer, MlmOptions)
