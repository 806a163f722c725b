"""Prompts, and what a masked-token head makes of them."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from uer.data.batch import Batch
from uer.data.example import Example
from uer.errors import UerError
from uer.inference.batching import BatchingPredictor


class Candidate(NamedTuple):
    token: str
    probability: float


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


def prompts(
    texts: Iterable[str], predictor: BatchingPredictor, to_continue: bool = False
) -> Iterator[Example]:
    """Texts in which special tokens may be spelled out. They are never cut or stripped."""
    tokenizer, limit = predictor.tokenizer, predictor.encoder.style.position_limit
    plain, template = tokenizer.plain_template, tokenizer.template
    if to_continue:
        template = template._replace(end=plain.end)
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise UerError(f"Text {number} is a pair or not a string, but one text is needed.")
        ids = tokenizer.encode(text, markers=True)
        example = Example.framed(
            tokenizer, ids, template=template if ids or template.start else plain
        )
        if limit and len(example.tokens) > limit:
            raise UerError(
                f"Text {number} has {len(example.tokens)} tokens, but the model has only {limit} "
                "positions. Shorten it."
            )
        yield example
