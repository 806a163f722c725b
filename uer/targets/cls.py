"""Classification of a text or a pair of texts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

import uer
from uer.targets.metrics import classification


@dataclass
class ClsOptions(uer.DecoderOptions):
    pooling: Literal["auto", "first", "last", "mean", "decoder"] = uer.option(
        "auto",
        "a text's state; auto is a transformer's first (last if causal), else the mean; decoder "
        "is the last of a decoder that reads the text again",
    )

    def position(self, auto: int | str) -> int | str | None:
        return {"auto": auto, "first": 0, "last": -1, "decoder": None}.get(self.pooling, "mean")


class RowDataLoader(uer.RecordDataLoader):
    """A record's one or two texts, cut to fit, and its label."""

    term: ClassVar[str]

    def check(self) -> None:
        is_blind = self.options.pooling == "first" and self.summary_position == -1
        if is_blind and self.training and self.context.framing_version:
            raise uer.UerError(
                "Under this --mask the first position does not see the whole input. "
                "Give --pooling last or mean."
            )

    def example(self, index: int, rng: np.random.Generator) -> uer.Example:
        record = self.records[index]
        texts = self.dataset.texts(record)
        lengths = uer.fitted_lengths([len(text) for text in texts], self.room(len(texts)))
        example = self.frame(*(text[:length] for text, length in zip(texts, lengths, strict=True)))
        at = self.options.position(self.summary_position)
        return example.predict(self.term, self.dataset.label("label", record), at=at)

    def notes(self) -> list[str]:
        cut = sum(
            np.count_nonzero(first + second > np.where(second, self.room(2), self.room(1)))
            for first, second in self.text_lengths()
        )
        return super().notes() + ([f"{cut:,} rows are cut to fit --seq_length"] if cut else [])


class RowLoss(uer.Loss):
    """A head on one state for each row."""

    term: ClassVar[str]
    input_columns = ("text", "text_b")

    def __init__(self, encoder: uer.Encoder, schema: uer.Schema, options: ClsOptions) -> None:
        super().__init__(encoder, schema, options)
        self.head = uer.SequenceHead(encoder, self.outputs_for(schema), encoder.style.dropout)
        if options.pooling == "decoder":
            self.decoder, self.shared_by_tasks = uer.build_decoder(encoder, options), ("decoder",)

    @staticmethod
    def outputs_for(schema: uer.Schema) -> int:
        return len(schema.names["label"])

    def logits(self, hidden: dict[str, Tensor], batch: uer.Batch) -> Tensor:
        states, layout = hidden[self.term], batch.layout
        if self.options.pooling == "decoder":
            start = self.schema.tokenizer.decoding.start[0]
            shifted = batch.with_tokens(batch.tokens.roll(1).where(layout.positions > 0, start))
            states = self.decoder(shifted, uer.Memory(states, layout))[layout.offsets[1:] - 1]
        # In full precision, since bf16 would round a regression's values to three digits.
        with torch.autocast(states.device.type, enabled=False):
            return self.head(states.float())

    def row_logits(self, inputs: Iterable[Any], predictor: uer.Predictor) -> Iterator[Tensor]:
        at = self.options.position(predictor.summary_position)
        examples = (example.predict(self.term, 0, at) for example in predictor.frame(inputs))
        return predictor.map(examples, lambda hidden, batch: self.logits(hidden, batch).cpu())


class ClsDataLoader(RowDataLoader):
    layouts = ("labelled",)
    term = "cls"

    def check(self) -> None:
        super().check()
        name, labels = self.dataset.name, self.dataset.schema.names["label"]
        records = self.dataset.summary["records"]
        if len(labels) < 2:
            raise uer.UerError(
                f"Every row of {name} has the label {labels[0]!r}, but cls needs two."
            )
        if self.training and records >= 20 and len(labels) > 0.9 * records:
            raise uer.UerError(
                f"{name} has {len(labels):,} labels for {records:,} rows, such as "
                f"{labels[0][:40]!r}. The label comes first, unless a header names the columns. "
                "For numbers, use --target regression."
            )


class ClsLoss(RowLoss):
    term = "cls"
    head_form, label_column = "classifier", "label"

    def forward(self, hidden: dict[str, Tensor], batch: uer.Batch) -> uer.Terms:
        return {"cls": uer.cross_entropy(self.logits(hidden, batch), batch.labels["cls"])}

    def predict(self, inputs: Iterable[Any], predictor: uer.Predictor) -> Iterator[dict[str, Any]]:
        names = self.schema.names["label"]
        for logits in self.row_logits(inputs, predictor):
            row: dict[str, Any] = {"label": names[logits.argmax()]}
            if predictor.output_prob:
                columns = (f"prob_{name}" for name in names)
                row.update(zip(columns, logits.softmax(0).tolist(), strict=True))
            yield row


class ClsTrainer(uer.Trainer):
    @classmethod
    def best_metric(cls, options: ClsOptions) -> str:
        return "acc_cls"

    def evaluate(self, loader: ClsDataLoader, outcomes: uer.Outcomes) -> dict[str, float]:
        labels, guesses = map(np.concatenate, zip(*outcomes["cls"], strict=True))
        return classification(labels, guesses, len(self.loss.schema.names["label"]))


uer.register_target("cls", ClsDataLoader, ClsLoss, ClsTrainer, ClsOptions, fixed_shapes=True)
