"""Tagging: a tag for each word, read from the word's first token."""

from typing import Any

import numpy as np
from torch import Tensor

from uer.data.batch import Batch
from uer.data.example import Example
from uer.data.loader import DataLoader
from uer.data.schema import Schema
from uer.kernels.dropout import dropout
from uer.model.target import Loss, Outcomes, Terms, Trainer, register_target
from uer.nn.basics import Linear
from uer.nn.encoder import Encoder
from uer.nn.losses import cross_entropy
from uer.targets.metrics import entity_scores


class NerDataLoader(DataLoader):
    layouts = ("tagged",)

    @classmethod
    def sample_corpus(cls) -> list[dict[str, Any]]:
        sentences = ("Ada lives in New York", "Bo works in Cape Town", "Cy sings in San Remo")
        return [{"text": text, "label": "B-PER O O B-LOC I-LOC"} for text in sentences * 4]

    def example(self, index: int, rng: np.random.Generator) -> Example:
        example = self.frame(*self.rows[index].spans)
        at = np.flatnonzero(self.dataset.word_starts(example.origin) & (example.origin >= 0))
        return example.predict("ner", self.dataset.tags("tag", example.origin[at]), at=at)


class NerLoss(Loss):
    def __init__(self, encoder: Encoder, schema: Schema, options: Any) -> None:
        super().__init__(encoder, schema, options)
        self.rate = encoder.style.dropout
        self.head = Linear(encoder.hidden_size, len(schema.names["tag"]))

    def forward(self, hidden: dict[str, Tensor], batch: Batch) -> Terms:
        logits = self.head(dropout(hidden["ner"], self.rate, self.training))
        return {"ner": cross_entropy(logits, batch.labels["ner"])}


class NerTrainer(Trainer):
    @classmethod
    def best_metric(cls, options: Any) -> str:
        return "f1"

    def evaluate(self, loader: NerDataLoader, outcomes: Outcomes) -> dict[str, float]:
        names = self.loss.schema.names["tag"]
        # A long sentence's windows join again, so that an entity across a cut counts once.
        sentences: dict[int, tuple[list[str], list[str]]] = {}
        for index, outcome in enumerate(outcomes["ner"]):
            line = loader.dataset.line_at(loader.rows[index].spans[0].start)
            for tags, ids in zip(sentences.setdefault(line, ([], [])), outcome, strict=True):
                tags += [names[tag] for tag in ids]
        return entity_scores(sentences.values())


register_target("ner", NerDataLoader, NerLoss, NerTrainer)
