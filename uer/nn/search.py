"""Chooses the next token: greedily, by sampling or by beam search."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
    repetition_penalty: float | None = option(
        None,
        "above 1, tokens that are in the text already become less likely; by default, as a "
        "published model's generation config says, or 1",
        minimum=1e-3,
    )
    no_repeat_ngram_size: int | None = option(
        None,
        "no run of so many tokens occurs twice; by default likewise, or 0",
        minimum=0,
        maximum=2**22,
    )
    min_new_tokens: int | None = option(
        None,
        "do not end before so many tokens; by default likewise, or 0",
        minimum=0,
        maximum=2**22,
    )

    def __post_init__(self) -> None:
        if self.temperature is None:
            self.temperature = 1.0 if self.top_k or self.top_p else 0.0
        if self.temperature and self.beam_size > 1:
            raise UerError("Choose sampling or --beam_size, not both.")


class Constraint(NamedTuple):
    """On one hypothesis's next token."""

    penalised: Sequence[int] = ()
    banned: Sequence[int] = ()
    forced: int | None = None


def next_tokens(
    logits: Tensor,
    options: GenerationOptions,
    draws: Iterable[float],
    constraints: Sequence[Constraint] = (),
    ends: int = 1,
) -> list[tuple[list[float], list[int]]]:
    """For each hypothesis, the log-probabilities and ids of the tokens that may follow it.

    Sampling takes one of the uniform `draws` for each. Only beam search needs the scores.
    """
    scores = logits.float().log_softmax(-1) if options.beam_size > 1 else logits
    if any(each != Constraint() for each in constraints):
        scores = _constrained(scores, constraints, options.repetition_penalty or 1)
    if options.beam_size > 1:
        # More than the beam, in case some of them end the text.
        scores, tokens = scores.topk(min(options.beam_size + ends, scores.shape[1]))
        return list(zip(scores.tolist(), tokens.tolist(), strict=True))
    sampled = options.temperature
    picks = _sample(scores.float(), list(draws), options) if sampled else row_argmax(scores)
    return [([0.0], [token]) for token in picks.tolist()]


def _constrained(scores: Tensor, constraints: Sequence[Constraint], penalty: float) -> Tensor:
    def places(tokens: list[Sequence[int]]) -> tuple[Tensor, ...]:
        pairs = [(row, token) for row, each in enumerate(tokens) for token in each]
        return torch.tensor(pairs, dtype=torch.long, device=scores.device).view(-1, 2).unbind(1)

    scores, penalised = scores.float(), places([each.penalised for each in constraints])
    seen = scores[penalised]
    scores[penalised] = torch.where(seen < 0, seen * penalty, seen / penalty)
    scores[places([each.banned for each in constraints])] = -torch.inf
    forced = places([[] if each.forced is None else [each.forced] for each in constraints])
    scores[forced[0]] = -torch.inf
    scores[forced] = 0
    return scores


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
    """One prompt's hypotheses. Greedy search and sampling are beams of one.

    They follow the tokens of `prefix`. `forced` holds the only choice at some of their lengths.
    """

    def __init__(
        self,
        prefix: list[int],
        ends: Sequence[int],
        forced: Mapping[int, int],
        max_length: int,
        options: GenerationOptions,
    ) -> None:
        self.prefix, self.ends, self.forced = prefix, ends, forced
        self.max_length, self.options = max_length, options
        self.live: list[tuple[float, list[int]]] = [(0.0, [])]
        self.finished: list[tuple[float, list[int]]] = []

    @property
    def best(self) -> list[int]:
        return max(self.finished)[1]

    def constraints(self) -> Iterable[Constraint]:
        """One for each live hypothesis."""
        options = self.options
        for _, written in self.live:
            text = self.prefix + written
            banned = tuple(self.ends if len(written) < (options.min_new_tokens or 0) else ())
            if size := options.no_repeat_ngram_size:
                runs = (text[at : at + size] for at in range(len(text) - size + 1))
                banned += tuple(run[-1] for run in runs if run[:-1] == text[len(text) - size + 1 :])
            penalised = () if options.repetition_penalty in (None, 1) else tuple(set(text))
            yield Constraint(penalised, banned, self.forced.get(len(written) + 1))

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
            if token in self.ends or length == self.max_length:
                self.finished.append(
                    (total / divisor, self.live[parent][1] + [token] * (token not in self.ends))
                )
        continuing = [each for each in candidates if each[2] not in self.ends][:size]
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
