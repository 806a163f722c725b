"""The likeliest tokens for each `[MASK]` in a text."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from uer.data.batch import collate
from uer.data.example import Example
from uer.errors import UerError
from uer.inference.batching import Inferring, in_batches, prompts_of
from uer.nn.encoder import Encoder
from uer.nn.heads import MaskedTokenHead
from uer.settings import option
from uer.text.base import Tokenizer


@dataclass
class FillOptions:
    """Filling"""

    top_k: int = option(5, "how many candidates to give for each mask", minimum=1)
    batch_size: int = option(64, "the most texts in a batch", minimum=1)


class Candidate(NamedTuple):
    token: str
    probability: float


def fill_masks(
    encoder: Encoder,
    head: MaskedTokenHead,
    tokenizer: Tokenizer,
    texts: Iterable[str],
    options: FillOptions,
    inferring: Inferring,
) -> Iterator[list[list[Candidate]]]:
    def compute(examples: list[Example], numbers: list[int]) -> list[list[list[Candidate]]]:
        for example, number in zip(examples, numbers, strict=True):
            at = np.flatnonzero(example.tokens == tokenizer.id("mask"))
            if not len(at):
                raise UerError(f"Text {number + 1} has no [MASK] to fill. Write one into it.")
            example.predict("mask", at, at=at)
        states = encoder.read(collate(examples).to(head.weight.device))["mask"]
        best = torch.topk(head(states).float().softmax(-1), min(options.top_k, len(tokenizer)))
        masks = (
            [Candidate(tokenizer.decode([index]), p) for index, p in zip(ids, odds, strict=True)]
            for ids, odds in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        )
        return [list(itertools.islice(masks, len(e.terms["mask"].labels))) for e in examples]

    prompts = prompts_of(tokenizer, texts, encoder.style.position_limit)
    return in_batches(prompts, options.batch_size, compute, inferring, encoder.device)
