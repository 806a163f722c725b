"""Tagging: a tag for each word, read from the word's first token."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

import uer
from uer.targets.metrics import entity_scores, is_entity_tag


class NerDataLoader(uer.DataLoader):
    layouts = ("tagged",)

    @classmethod
    def sample_corpus(cls) -> list[dict[str, Any]]:
        sentences = ("Ada lives in New York", "Bo works in Cape Town", "Cy sings in San Remo")
        return [{"text": text, "label": "B-PER O O B-LOC I-LOC"} for text in sentences * 4]

    def example(self, index: int, rng: np.random.Generator) -> uer.Example:
        example = self.frame(*self.rows[index].spans)
        at = np.flatnonzero(self.dataset.word_starts(example.origin) & (example.origin >= 0))
        return example.predict("ner", self.dataset.tags("tag", example.origin[at]), at=at)

    def notes(self) -> list[str]:
        odd = [tag for tag in self.dataset.schema.names["tag"] if not is_entity_tag(tag)][:1]
        why = "fits no scheme such as BIO, so there is no entity F1; --label_names names numbers"
        return super().notes() + [f"the tag {tag!r} {why}" for tag in odd]


class NerLoss(uer.Loss):
    head_form, label_column = "tagger", "tag"
    input_columns = ("text",)

    def __init__(self, encoder: uer.Encoder, schema: uer.Schema, options: Any) -> None:
        super().__init__(encoder, schema, options)
        self.head = uer.TagHead(encoder, len(schema.names["tag"]), encoder.style.dropout)

    def forward(self, hidden: dict[str, Tensor], batch: uer.Batch) -> uer.Terms:
        return {"ner": uer.cross_entropy(self.head(hidden["ner"]), batch.labels["ner"])}

    def predict(self, inputs: Iterable[Any], predictor: uer.Predictor) -> Iterator[dict[str, Any]]:
        """An input is spaced words, or a list of them."""
        names = self.schema.names["tag"]
        sentences = (text.split() if isinstance(text, str) else text for text in inputs)
        for logits in predictor.map_words(sentences, self.head):
            probabilities, tags = logits.float().softmax(1).max(1)
            row: dict[str, Any] = {"label": [names[tag] for tag in tags.tolist()]}
            yield row | ({"prob": probabilities.tolist()} if predictor.output_prob else {})


class NerTrainer(uer.Trainer):
    @classmethod
    def best_metric(cls, options: Any) -> str:
        return "f1"

    def evaluate(self, loader: NerDataLoader, outcomes: uer.Outcomes) -> dict[str, float]:
        names = self.loss.schema.names["tag"]
        # A long sentence's windows join again, so that an entity across a cut counts once.
        sentences: dict[int, tuple[list[str], list[str]]] = {}
        for index, outcome in enumerate(outcomes["ner"]):
            line = loader.dataset.line_at(loader.rows[index].spans[0].start)
            for tags, ids in zip(sentences.setdefault(line, ([], [])), outcome, strict=True):
                tags += [names[tag] for tag in ids]
        return entity_scores(sentences.values())


uer.register_target("ner", NerDataLoader, NerLoss, NerTrainer, fixed_shapes=True)
