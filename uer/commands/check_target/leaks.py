"""Checks that a target cannot see the tokens that it predicts.

No model can predict random text, so two things show a leak: a trained model that does, and a
prediction that changes when only its own answer does. The second needs no training, and finds
leaks that a model would take long to exploit.
"""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uer.commands.check_target.bench import BATCH_SIZE, Bench, Inapplicable
from uer.data.example import Example
from uer.model.network import Network
from uer.nn.heads import VocabularyHead
from uer.nn.losses import Term, cross_entropy

ALPHABET_SIZE, TRAINING_STEPS, PROBES = 8, 60, 40
# BERT leaves a tenth of its answers in view, which is worth a little.
LOWEST_SHARE_OF_CHANCE, MOST_SEEN = 0.75, 0.35
ADVICE = (
    "Hide each answer from the input or shift the labels, and set Trainer.visibility to the "
    "encoders that cannot see it. If copying is the task, pass --skip_checks leak."
)


class RandomText:
    """The bench's dataset, its tokens drawn from a few letters."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.rng = bench, np.random.default_rng(0)
        dataset, schema = copy.copy(bench.dataset), bench.schema
        sides = (schema.tokenizer, schema.target_tokenizer)
        self.letters = functools.reduce(
            np.intersect1d, (np.flatnonzero(~t.is_special) for t in sides)
        )[-ALPHABET_SIZE:]
        self.vocabulary_sizes = {len(tokenizer) for tokenizer in sides}
        self.tokens = dataset.tokens = np.zeros(dataset.token_count, np.int64)
        self.source = bench.source(dataset)

    def fresh(self, step: int, count: int = 2 * BATCH_SIZE) -> list[Example]:
        self.tokens[:] = self.rng.choice(self.letters, len(self.tokens))
        return self.bench.draw(self.source, step * count, count)

    def changed(self, position: int, start: int, stop: int) -> Example:
        """The example at this position, had these tokens of the dataset been other letters."""
        kept = self.tokens[start:stop].copy()
        self.tokens[start:stop] = np.roll(self.letters, 1)[self.letters.searchsorted(kept)]
        (example,) = self.bench.draw(self.source, position, 1)
        self.tokens[start:stop] = kept
        return example

    def with_another_answer(self, position: int, example: Example) -> Example | None:
        """The example after changing one token that its labels depend on, found by halving."""
        start, stop, other = 0, len(self.tokens), None
        while stop - start > 1:
            middle = (start + stop) // 2
            for half in self.rng.permutation([(start, middle), (middle, stop)]):
                other = self.changed(position, *half)
                if _labels(other) != _labels(example):
                    start, stop = half
                    break
            else:
                return None
        return other


def _labels(example: Example) -> list[list[int]]:
    return [prediction.labels.tolist() for prediction in example.terms.values()]


class TokenPredictions(torch.overrides.TorchFunctionMode):
    """Notes the logits and answers of each cross-entropy over a vocabulary, whoever calls it."""

    def __init__(self, network: Network, examples: Sequence[Example], sizes: set[int]) -> None:
        super().__init__()
        self.sizes = sizes
        self.calls: list[tuple[Tensor, Tensor]] = []
        heads = [part for part in network.modules() if isinstance(part, VocabularyHead)]
        for head in heads:
            vars(head)["score"] = functools.partial(_plain_score, head)
        with self:
            Bench.losses(network, examples)
        for head in heads:
            del vars(head)["score"]

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (F.cross_entropy, F.nll_loss) and args[0].shape[-1] in self.sizes:
            self.calls.append((args[0].flatten(0, -2), args[1].flatten()))
        return function(*args, **(kwargs or {}))


def _plain_score(head: VocabularyHead, states: Tensor, labels: Tensor) -> Term:
    return cross_entropy(head(states), labels)


def no_leak(bench: Bench) -> str | None:
    """predicted tokens of random text score no better than chance allows"""
    text, network = RandomText(bench), bench.network()

    def predictions(examples: Sequence[Example]) -> list[tuple[Tensor, Tensor]]:
        return TokenPredictions(network, examples, text.vocabulary_sizes).calls

    if not predictions(text.fresh(0)):
        raise Inapplicable("the target predicts no tokens")
    seen = []
    for position, example in enumerate(text.fresh(0, PROBES)):
        if other := text.with_another_answer(position, example):
            for (logits, labels), (new_logits, new_labels) in zip(
                predictions([example]), predictions([other]), strict=True
            ):
                if labels.shape == new_labels.shape and (rows := labels != new_labels).any():
                    seen.append(not torch.allclose(logits[rows], new_logits[rows], atol=1e-5))
    if seen and np.mean(seen) > MOST_SEEN:
        return f"{np.mean(seen):.0%} of the predictions changed with their own answer. {ADVICE}"

    updates = bench.train(network, text.fresh)
    while next(updates) < TRAINING_STEPS:
        pass
    chance = math.log(len(text.letters))
    for logits, labels in predictions(text.fresh(0, 8 * BATCH_SIZE)):
        is_letter = torch.isin(labels, torch.from_numpy(text.letters))
        loss = F.cross_entropy(logits[is_letter], labels[is_letter]).item()
        if loss < LOWEST_SHARE_OF_CHANCE * chance:
            return f"On random text the loss fell to {loss:.2f}; chance is {chance:.2f}. {ADVICE}"
    return None
