"""What any encoder, or any masked-token head, makes of new texts."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from uer.data.batch import Batch
from uer.data.example import Example
from uer.errors import UerError
from uer.inference.batching import BatchingPredictor
from uer.inference.options import EmbedOptions
from uer.model.predictor import Text


class Candidate(NamedTuple):
    token: str
    probability: float


def embed(
    texts: Iterable[Text], predictor: BatchingPredictor, options: EmbedOptions
) -> Iterator[np.ndarray]:
    def pooled(hidden: dict[str, Tensor], batch: Batch) -> np.ndarray:
        vectors = hidden["text"].float()
        if options.pooling == "max":
            padding = ~batch.layout.filled[:, :, None]
            vectors = batch.layout.pad(vectors).masked_fill(padding, -torch.inf).amax(1)
        return (nn.functional.normalize(vectors) if options.normalize else vectors).cpu().numpy()

    at = {"first": 0, "last": -1, "mean": "mean", "max": None}[options.pooling]
    return predictor.map((each.predict("text", 0, at) for each in predictor.frame(texts)), pooled)


def fill_masks(
    texts: Iterable[str], predictor: BatchingPredictor, head: nn.Module, top_k: int
) -> Iterator[list[list[Candidate]]]:
    tokenizer = predictor.tokenizer

    def with_masks(number: int, example: Example) -> Example:
        at = np.flatnonzero(example.tokens == tokenizer.id("mask"))
        if not len(at):
            raise UerError(f"Text {number} has no [MASK] to fill. Write one into it.")
        return example.predict("mask", at, at=at)

    def candidates(hidden: dict[str, Tensor], batch: Batch) -> list[list[list[Candidate]]]:
        best = head(hidden["mask"]).float().softmax(-1).topk(min(top_k, len(tokenizer)))
        by_mask = (
            [Candidate(tokenizer.decode([id]), p) for id, p in zip(ids, probabilities, strict=True)]
            for ids, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        )
        counts = batch.layout.rows[batch.at["mask"]].bincount()
        return [list(itertools.islice(by_mask, count)) for count in counts.tolist()]

    return predictor.map(
        itertools.starmap(with_masks, enumerate(prompts(texts, predictor), 1)), candidates
    )


def prompts(texts: Iterable[str], predictor: BatchingPredictor) -> Iterator[Example]:
    """Texts in which special tokens may be spelled out. They are never cut."""
    tokenizer, limit = predictor.tokenizer, predictor.encoder.style.position_limit
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise UerError(f"Text {number} is a pair or not a string, but one text is needed.")
        example = Example.framed(tokenizer, tokenizer.encode(text, markers=True))
        if limit and len(example.tokens) > limit:
            raise UerError(
                f"Text {number} has {len(example.tokens)} tokens, but the model has only {limit} "
                "positions. Shorten it."
            )
        yield example
