"""Prompts, and what a masked-token head makes of them."""

import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor, nn

from uer.data.batch import Batch
from uer.data.example import Example
from uer.errors import UerError
from uer.inference.batching import BatchingPredictor

Use = Literal["fill", "continue", "translate"]


class UnusablePrompt(UerError):
    """It concerns one text, so the others can still be served."""


class Candidate(NamedTuple):
    token: str
    probability: float


def fill_masks(
    texts: Iterable[str], predictor: BatchingPredictor, head: nn.Module, top_k: int
) -> Iterator[list[list[Candidate]]]:
    tokenizer = predictor.tokenizer

    def with_masks(example: Example) -> Example:
        at = np.flatnonzero(example.tokens == tokenizer.id("mask"))
        return example.predict("mask", at, at=at)

    def candidates(hidden: dict[str, Tensor], batch: Batch) -> list[list[list[Candidate]]]:
        best = head(hidden["mask"]).float().softmax(-1).topk(min(top_k, len(tokenizer)))
        by_mask = (
            [Candidate(tokenizer.decode([id]), p) for id, p in zip(ids, probabilities, strict=True)]
            for ids, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        )
        counts = batch.layout.rows[batch.at["mask"]].bincount()
        return [list(itertools.islice(by_mask, count)) for count in counts.tolist()]

    return predictor.map(map(with_masks, prompts(texts, predictor, "fill")), candidates)


def prompts(
    texts: Iterable[str], predictor: BatchingPredictor, use: Use, first_number: int = 1
) -> Iterator[Example]:
    """Texts in which special tokens may be spelled out. They are never cut or stripped."""
    tokenizer, limit = predictor.tokenizer, predictor.encoder.style.position_limit
    plain, template = tokenizer.plain_template, tokenizer.template
    if use == "continue":
        template = template._replace(end=plain.end)
    for number, text in enumerate(texts, first_number):
        if not isinstance(text, str):
            raise UerError(f"Text {number} is a pair or not a string, but one text is needed.")
        ids = tokenizer.encode(text, markers=True)
        example = Example.framed(
            tokenizer, ids, template=template if ids or template.start else plain
        )
        if limit and len(example.tokens) > limit:
            raise UnusablePrompt(
                f"Text {number} has {len(example.tokens)} tokens, but the model has only {limit} "
                "positions. Shorten it."
            )
        if use == "fill" and tokenizer.id("mask") not in ids:
            raise UnusablePrompt(f"Text {number} has no [MASK] to fill. Write one into it.")
        yield example


def usable_or_none(texts: Iterable[Any], predictor: BatchingPredictor, use: Use) -> Iterator[Any]:
    """None stands for each prompt that is too long or lacks its mask, unless all are so."""
    faults, first_fault, usable = 0, "", 0
    for number, text in enumerate(texts, 1):
        try:
            usable += sum(1 for _ in prompts([text] if text else [], predictor, use, number))
        except UnusablePrompt as error:
            faults, first_fault, text = faults + 1, first_fault or str(error), None
        yield text
    if faults and not usable:
        raise UerError(first_fault)
    if faults:
        warnings.warn(f"Unusable prompts: {faults:,}. The first: {first_fault}", stacklevel=2)
