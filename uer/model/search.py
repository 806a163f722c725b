"""Writes text with a language model or a decoder: greedily, by sampling or by beam search."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uer.data.batch import Batch, Layout
from uer.data.example import Example
from uer.data.ranges import derive_seed
from uer.errors import UerError
from uer.kernels.maxima import row_argmax
from uer.kernels.products import reusing_weights
from uer.model.generation import GenerativeLoss
from uer.nn.cache import Cache
from uer.nn.encoder import Encoder
from uer.settings import option


@dataclass
class GenerationOptions:
    """Generation"""

    max_new_tokens: int = option(64, "stop after so many tokens", minimum=1)
    beam_size: int = option(1, "above 1, search with so many hypotheses", minimum=1)
    length_penalty: float = option(
        1.0, "a beam's log-probability is divided by its length to this power"
    )
    temperature: float | None = option(
        None, "above 0, sample; by default 1 with --top_k or --top_p, else greedy", minimum=0
    )
    top_k: int | None = option(None, "sample among the so many likeliest tokens", minimum=1)
    top_p: float | None = option(
        None, "sample among the likeliest tokens that add up to this", minimum=1e-9, maximum=1
    )
    seed: int = option(7, "decides the samples", minimum=0)
    batch_size: int = option(64, "prompts in a batch", minimum=1)

    def __post_init__(self) -> None:
        if self.temperature is None:
            self.temperature = 1.0 if self.top_k or self.top_p else 0.0
        if self.temperature and self.beam_size > 1:
            raise UerError("Choose sampling or --beam_size, not both.")


@reusing_weights()
def write(
    encoder: Encoder,
    loss: GenerativeLoss,
    prompts: list[Example],
    options: GenerationOptions,
    numbers: Iterable[int] = (),
) -> list[list[int]]:
    """The ids written for each prompt. `numbers` seed the samples, so batching changes nothing."""
    end = loss.schema.target_tokenizer.id("sep")
    starts = np.array([loss.prefix_length(prompt) for prompt in prompts])
    rooms = np.minimum(
        options.max_new_tokens, (encoder.style.position_limit or np.inf) - starts + 1
    ).astype(int)
    cache = Cache()
    states = loss.first_states(encoder, prompts, cache)
    rngs = [np.random.default_rng(derive_seed(options.seed, number)) for number in numbers]
    searches = [Search(end, int(room), options) for room in rooms]
    # Each row of the cache is one live hypothesis, and a prompt's rows are adjacent.
    owners = np.arange(len(prompts))
    for step in range(rooms.max()):
        logits = loss.head(states)
        if options.beam_size > 1:
            # One more than the beam, in case one of them ends the text.
            width = min(options.beam_size + 1, logits.shape[1])
            scores, tokens = logits.float().log_softmax(-1).topk(width)
        else:
            if options.temperature:
                picks = _sample(logits.float(), [rngs[owner].random() for owner in owners], options)
            else:
                picks = row_argmax(logits)
            scores, tokens = torch.zeros_like(picks)[:, None], picks[:, None]
        choices, parents, chosen = list(zip(scores.tolist(), tokens.tolist(), strict=True)), [], []
        for owner, first, count in zip(
            *np.unique(owners, return_index=True, return_counts=True), strict=True
        ):
            for parent, token in searches[owner].advance(choices[first : first + count]):
                parents.append(first + parent)
                chosen.append(token)
        if not parents:
            break
        if parents != list(range(len(owners))):
            cache.select(torch.tensor(parents, device=logits.device))
            owners = owners[parents]
        new = torch.tensor(chosen)
        layout = Layout.of(np.ones(len(new), int), starts[owners] + step)
        batch = Batch(new, torch.zeros_like(new), layout).to(logits.device)
        states = loss.next_states(encoder, batch, cache)
    return [search.best for search in searches]


def _sample(logits: Tensor, draws: list[float], options: GenerationOptions) -> Tensor:
    order = None
    if options.top_k or options.top_p:
        logits, order = logits.topk(min(options.top_k or logits.shape[1], logits.shape[1]))
    odds = (logits / (options.temperature or 1)).softmax(-1)
    if options.top_p:
        odds = odds * (odds.cumsum(-1) - odds < options.top_p)
    running = odds.cumsum(-1)
    picks = torch.searchsorted(running, running.new_tensor(draws)[:, None] * running[:, -1:])
    return (picks if order is None else order.gather(1, picks))[:, 0]


class Search:
    """One prompt's hypotheses. Greedy search and sampling are beams of one."""

    def __init__(self, end: int, room: int, options: GenerationOptions) -> None:
        self.end, self.room, self.options = end, room, options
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
            if token == self.end or length == self.room:
                self.finished.append(
                    (total / divisor, self.live[parent][1] + [token] * (token != self.end))
                )
        going = [candidate for candidate in candidates if candidate[2] != self.end][:size]
        ahead = sum(score >= going[0][0] / divisor for score, _ in self.finished) if going else size
        if length == self.room or ahead >= size:
            return []
        self.live = [(total, [*self.live[parent][1], token]) for total, parent, token in going]
        return [(parent, token) for _, parent, token in going]
