"""Classification of a text or a pair of texts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from uer.config import option
from uer.data.batch import Batch
from uer.data.example import Example, fitted_lengths
from uer.data.loader import RecordDataLoader
from uer.data.schema import Schema
from uer.errors import UerError
from uer.nn.encoder import Encoder
from uer.nn.heads import SequenceHead
from uer.nn.losses import cross_entropy
from uer.training.target import Loss, Terms, Trainer, register_target


@dataclass
class ClsOptions:
    pooling: Literal["auto", "first", "last", "mean"] = option(
        "auto",
        "a text's state; auto is a transformer's first (last if causal), else the mean",
    )

    def pooled_position(self, summary_position: int | None) -> int | None:
        return {"auto": summary_position, "first": 0, "last": -1, "mean": None}[self.pooling]


class ClsDataLoader(RecordDataLoader):
    layouts = ("labelled",)

    def check(self) -> None:
        labels, records = self.dataset.schema.names["label"], self.dataset.summary["records"]
        if len(labels) < 2:
            raise UerError(
                f"Every row of {self.dataset.name} has the label {labels[0]!r}. cls needs two."
            )
        if self.training and records >= 20 and len(labels) > 0.9 * records:
            raise UerError(
                f"{self.dataset.name} has {len(labels):,} labels for {records:,} rows, such as "
                f"{labels[0][:40]!r}. The label comes first, unless a header names the columns."
            )

    def example(self, index: int, rng: np.random.Generator) -> Example:
        record = self.records[index]
        texts = self.dataset.texts(record)
        lengths = fitted_lengths([len(text) for text in texts], self.seq_length - len(texts) - 1)
        example = self.frame(*(text[:length] for text, length in zip(texts, lengths, strict=True)))
        return self.label(example, record)

    def label(self, example: Example, record: int) -> Example:
        at = self.options.pooled_position(self.summary_position if self.context.attends else None)
        return example.predict("cls", self.dataset.label("label", record), at=at)

    def notes(self) -> list[str]:
        sizes = (first + second + 2 + (second > 0) for first, second in self.text_lengths())
        cut = sum(np.count_nonzero(size > self.seq_length) for size in sizes)
        return super().notes() + ([f"{cut:,} rows are cut to fit --seq_length"] if cut else [])


class ClsLoss(Loss):
    def __init__(self, encoder: Encoder, schema: Schema, options: ClsOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = SequenceHead(encoder, len(schema.names["label"]), encoder.style.dropout)

    def logits(self, hidden: dict[str, Tensor], batch: Batch) -> Tensor:
        states = hidden["cls"]
        return self.head(batch.layout.mean(states) if batch.at["cls"] is None else states)

    def forward(self, hidden: dict[str, Tensor], batch: Batch) -> Terms:
        return {"cls": cross_entropy(self.logits(hidden, batch), batch.labels["cls"])}


class ClsTrainer(Trainer):
    def evaluate(self, loader: ClsDataLoader) -> dict[str, float]:
        labels = np.concatenate(
            [loader.dataset.label("label", at) for at in loader.records.blocks()]
        )
        return {"majority_acc": np.bincount(labels).max() / len(labels)}


register_target("cls", ClsDataLoader, ClsLoss, ClsTrainer, ClsOptions)
