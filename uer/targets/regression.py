"""Regression: a number for a text or a pair of texts."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

import uer
from uer.targets.cls import ClsOptions, RowDataLoader, RowLoss
from uer.targets.metrics import pearson, spearman


class RegressionDataLoader(RowDataLoader):
    layouts = ("scored",)
    term = "regression"

    @classmethod
    def sample_corpus(cls) -> list[dict[str, Any]]:
        words = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
        return [{"label": n / 4, "text": " ".join(words[:n])} for n in range(1, 9)]


class RegressionLoss(RowLoss):
    term = "regression"
    head_form = "regressor"

    @staticmethod
    def outputs_for(schema: uer.Schema) -> int:
        return 1

    def forward(self, hidden: dict[str, Tensor], batch: uer.Batch) -> uer.Terms:
        values = self.logits(hidden, batch)[:, 0]
        loss = F.mse_loss(values, batch.labels["regression"], reduction="sum")
        return {"regression": uer.Term(loss, guesses=values)}

    def predict(self, inputs: Iterable[Any], predictor: uer.Predictor) -> Iterator[dict[str, Any]]:
        return ({"label": value.item()} for value in self.row_logits(inputs, predictor))


class RegressionTrainer(uer.Trainer):
    @classmethod
    def best_metric(cls, options: ClsOptions) -> str:
        return "spearman"

    def evaluate(self, loader: RegressionDataLoader, outcomes: uer.Outcomes) -> dict[str, float]:
        labels, values = map(np.concatenate, zip(*outcomes["regression"], strict=True))
        return {"pearson": pearson(labels, values), "spearman": spearman(labels, values)}


uer.register_target(
    "regression",
    RegressionDataLoader,
    RegressionLoss,
    RegressionTrainer,
    ClsOptions,
    fixed_shapes=True,
)
