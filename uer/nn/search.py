"""Chooses the next token: greedily, by sampling or by beam search."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from uer.errors import UerError
from uer.kernels.maxima import row_argmax
from uer.settings import option


@dataclass
class GenerationOptions:
    """Generation"""

    max_new_tokens: int = option(64, "stop after so many tokens", minimum=1, maximum=2**20)
    beam_size: int = option(1, "above 1, search with so many hypotheses", minimum=1, maximum=2**10)
    length_penalty: float = option(
        1.0, "a beam's log-probability is divided by its length to this power"
    )
    temperature: float | None = option(
        None, "above 0, sample; by default 1 with --top_k or --top_p, else greedy", minimum=0
    )
    top_k: int | None = option(
        None, "sample among the so many likeliest tokens", minimum=1, maximum=2**22
    )
    top_p: float | None = option(
        None, "sample among the likeliest tokens that add up to this", minimum=1e-9, maximum=1
    )
    seed: int = option(7, "decides the samples", minimum=0)
    batch_size: int = option(64, "prompts in a batch", minimum=1, maximum=2**17)

    def __post_init__(self) -> None:
        if self.temperature is None:
            self.temperature = 1.0 if self.top_k or self.top_p else 0.0
        if self.temperature and self.beam_size > 1:
            raise UerError("Choose sampling or --beam_size, not both.")


def next_tokens(
    logits: Tensor, options: GenerationOptions, draws: Iterable[float]
) -> list[tuple[list[float], list[int]]]:
    """For each hypothesis, the log-probabilities and ids of the tokens that may follow it.

    Sampling takes one of the uniform `draws` for each. Only beam search needs the scores.
    """
    if options.beam_size > 1:
        # One more than the beam, in case one of them ends the text.
        width = min(options.beam_size + 1, logits.shape[1])
        scores, tokens = logits.float().log_softmax(-1).topk(width)
        return list(zip(scores.tolist(), tokens.tolist(), strict=True))
    sampled = options.temperature
    picks = _sample(logits.float(), list(draws), options) if sampled else row_argmax(logits)
    return [([0.0], [token]) for token in picks.tolist()]


def _sample(logits: Tensor, draws: list[float], options: GenerationOptions) -> Tensor:
    order = None
    if options.top_k or options.top_p:
        logits, order = logits.topk(min(options.top_k or logits.shape[1], logits.shape[1]))
    probabilities = (logits / (options.temperature or 1)).softmax(-1)
    if options.top_p:
        probabilities = probabilities * (probabilities.cumsum(-1) - probabilities < options.top_p)
    cumulative = probabilities.cumsum(-1)
    picks = torch.searchsorted(
        cumulative, cumulative.new_tensor(draws)[:, None] * cumulative[:, -1:]
    )
    return (picks if order is None else order.gather(1, picks))[:, 0]


class Beam:
    """One prompt's hypotheses. Greedy search and sampling are beams of one."""

    def __init__(self, end: int, max_length: int, options: GenerationOptions) -> None:
        self.end, self.max_length, self.options = end, max_length, options
        self.live: list[tuple[float, list[int]]] = [(0.0, [])]
        self.finished: list[tuple[float, list[int]]] = []

    @property
    def best(self) -> list[int]:
        return max(self.finished)[1]

    def advance(self, choices: list[tuple[list[float], list[int]]]) -> list[tuple[int, int]]:
        """From each hypothesis's best next tokens, the parent and token of each that goes on."""
        candidates = [
            (total + score, parent, token)
            for parent, ((total, _), (scores, tokens)) in enumerate(
                zip(self.live, choices, strict=True)
            )
            for score, token in zip(scores, tokens, strict=True)
        ]
        candidates.sort(key=lambda candidate: -candidate[0])
        size, length = self.options.beam_size, len(self.live[0][1]) + 1
        divisor = length**self.options.length_penalty
        for total, parent, token in candidates[:size]:
            if token == self.end or length == self.max_length:
                self.finished.append(
                    (total / divisor, self.live[parent][1] + [token] * (token != self.end))
                )
        continuing = [candidate for candidate in candidates if candidate[2] != self.end][:size]
        # The search ends once a full beam of finished texts beats the best live one.
        better = (
            sum(score >= continuing[0][0] / divisor for score, _ in self.finished)
            if continuing
            else size
        )
        if length == self.max_length or better >= size:
            return []
        self.live = [(total, [*self.live[parent][1], token]) for total, parent, token in continuing]
        return [(parent, token) for _, parent, token in continuing]
