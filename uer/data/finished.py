"""Datasets of finished examples, whose framing, pairs and perhaps masks were fixed elsewhere."""

from collections.abc import Collection

import numpy as np

from uer.data.dataset import Dataset
from uer.data.example import NO_ORIGIN, Example
from uer.data.loader import LoaderContext, RecordDataLoader
from uer.errors import UerError

LAYOUT = "finished"


class Finished:
    """What such a dataset holds beside each example's tokens, which are one record of one line."""

    def __init__(self, dataset: Dataset) -> None:
        content = dataset.content[LAYOUT]
        self.terms: dict[str, list[int]] = content["terms"]
        """The shape of each term's labels, whose first size is -1."""
        self.longest: int = content["longest"]
        self.is_masked: bool = content["is_masked"]
        self.repeats_text: bool = content["repeats_text"]
        self.columns = {
            name: (values.numpy(), offsets.numpy())
            for name, (values, offsets) in content["columns"].items()
        }

    def column(self, name: str, record: int) -> np.ndarray | None:
        if name not in self.columns:
            return None
        values, offsets = self.columns[name]
        return values[offsets.item(record) : offsets.item(record + 1)].astype(np.int64)


def columns_of(example: Example) -> dict[str, np.ndarray]:
    """All of an example but its tokens. A term without positions is about the whole sequence."""
    columns = {}
    if example.segments is not None:
        columns["second_length"] = np.array([np.count_nonzero(example.segments)])
    for term, (labels, at) in example.terms.items():
        columns[f"{term}.labels"] = labels.ravel()
        if at is not None:
            columns[f"{term}.at"] = at
    return columns


def repeats_text(dataset: Dataset) -> bool:
    """Whether the same text may stand in several records, so that no split of them is clean."""
    return dataset.layout == LAYOUT and Finished(dataset).repeats_text


class FinishedDataLoader(RecordDataLoader):
    """Serves each example as it is stored, with those of its terms that are wanted."""

    layouts = (LAYOUT,)

    def __init__(self, context: LoaderContext, wanted: Collection[str]) -> None:
        super().__init__(context, None)
        self.stored = Finished(self.dataset)
        self.terms = [term for term in self.stored.terms if term in wanted]
        if self.stored.longest > self.seq_length:
            raise UerError(
                f"{self.dataset.name} holds finished examples of up to {self.stored.longest} "
                f"tokens, which cannot be cut. Give --seq_length {self.stored.longest}."
            )

    def example(self, index: int, rng: np.random.Generator) -> Example:
        record, stored = self.records[index], self.stored
        span = self.dataset.document(record)
        example = Example(self.dataset.ids(span))
        is_special = self.tokenizer.is_special[example.tokens]
        example.origin = np.where(is_special, NO_ORIGIN, np.arange(span.start, span.stop))
        if (second_length := stored.column("second_length", record)) is not None:
            example.segments = (np.arange(len(span)) >= len(span) - second_length).astype(np.int64)
        for term in self.terms:
            labels, at = (stored.column(f"{term}.{part}", record) for part in ("labels", "at"))
            assert labels is not None
            example.predict(
                term,
                labels.reshape(stored.terms[term]),
                self.summary_position if at is None else at,
            )
        return example

    def notes(self) -> list[str]:
        fixed = "the masks are those in the file, in every epoch and whatever the masking flags"
        return super().notes() + [fixed] * self.stored.is_masked
