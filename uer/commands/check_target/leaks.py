"""Checks that a target cannot see the tokens that it predicts.

No model can predict random text, so two things show a leak: a prediction that changes when only
its own answer does, and a trained model that beats chance. The first finds even rare leaks.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uer.commands.check_target.bench import BATCH_SIZE, Bench, Inapplicable
from uer.commands.check_target.random_text import NOT_FROM_TEXT, RandomText, Traced
from uer.data.batch import collate
from uer.data.example import Example
from uer.model.network import Network
from uer.nn.heads import VocabularyHead
from uer.nn.losses import Term, cross_entropy

# These sizes find a leak in one example of twenty, even among BERT's unchanged tokens.
TRACED_AT_ONCE, MOST_TRACED, ENOUGH_ANSWERS, PROBES = 1000, 6000, 5000, 200
ANSWERS_PER_DECOY, STANDARD_ERRORS = 1.1, 3
TRAINING_STEPS, LOWEST_SHARE_OF_CHANCE = 60, 0.75
ADVICE = (
    "Hide each answer from the input or shift the labels, and set Trainer.visibility to the "
    "encoders that cannot see it. If copying is the task, pass --skip_checks leak."
)
Probe = list[Example]
"""An example, and the same with one answer changed in the dataset."""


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
    """no term's prediction of a token depends on that token"""
    text, network = RandomText(bench), bench.network()
    if not TokenPredictions(network, text.fresh(0), text.vocabulary_sizes).calls:
        raise Inapplicable("the target predicts no tokens")
    traced = _traced(text)
    for term in traced[0].answers:
        probes = list(itertools.islice(_probes(text, traced, term), PROBES))
        size = 1 if bench.architecture.objective.examples_interact else BATCH_SIZE
        batches = (probes[at : at + size] for at in range(0, len(probes), size))
        if any(_sees_answer(text, network, term, batch) for batch in batches):
            return f"A prediction of the term {term!r} changed with its own answer. {ADVICE}"
    return _beats_chance(bench, text, network)


def _traced(text: RandomText) -> list[Traced]:
    traced, answers = list[Traced](), collections.Counter[str]()
    while len(traced) < MOST_TRACED:
        for each in text.traced(range(len(traced), len(traced) + TRACED_AT_ONCE)):
            traced.append(each)
            answers.update({t: (at != NOT_FROM_TEXT).sum() for t, at in each.answers.items()})
        if all(count >= ENOUGH_ANSWERS for count in answers.values() if count):
            break
    return traced


def _probes(text: RandomText, traced: list[Traced], term: str) -> Iterator[Probe]:
    """Answers that lie in the input take turns with those that do not, however rare either are."""
    shown, hidden = list[tuple[Traced, int]](), list[tuple[Traced, int]]()
    surplus = []
    for each in traced:
        answers = each.answers[term][each.answers[term] != NOT_FROM_TEXT]
        is_shown = (answers[:, None] == each.inputs).any(1)
        for group, indices in ((shown, answers[is_shown]), (hidden, answers[~is_shown])):
            group += [(each, indices[text.rng.integers(len(indices))])] if len(indices) else []
        decoys = answers[:, None] == _replaced_at_random(text, each)
        surplus.append(is_shown.sum() - ANSWERS_PER_DECOY * decoys.sum())
    # BERT leaves answers in view, but among as many random tokens, so a model cannot trust them.
    if min(surplus) < 0 and sum(surplus) < STANDARD_ERRORS * np.linalg.norm(surplus):
        shown = []
    for each, index in filter(None, itertools.chain(*itertools.zip_longest(shown, hidden))):
        before, after = probe = text.before_and_after(each.position, index)
        if _shape(before) == _shape(after):
            yield probe


def _replaced_at_random(text: RandomText, traced: Traced) -> np.ndarray:
    """The dataset indices whose place in the input holds a token that is not from the text."""
    example, is_special = traced.example, text.bench.schema.tokenizer.is_special
    if example.origin is None or len(example.origin) != len(example.tokens):
        return np.array([], int)
    return example.origin[(traced.inputs == NOT_FROM_TEXT) & ~is_special[example.tokens]]


def _shape(example: Example) -> list[Any]:
    terms = example.terms.values()
    return [len(example.tokens), *((len(labels), np.array(at).tolist()) for labels, at in terms)]


def _sees_answer(text: RandomText, network: Network, term: str, probes: list[Probe]) -> bool:
    examples, others = zip(*probes, strict=True)
    calls, new_calls = (
        TokenPredictions(network, each, text.vocabulary_sizes).calls for each in (examples, others)
    )
    terms = collate(examples).labels
    for (logits, labels), (new_logits, new_labels) in zip(calls, new_calls, strict=True):
        owners = [name for name, wanted in terms.items() if wanted.tolist() == labels.tolist()]
        if term in (owners or [term]) and labels.shape == new_labels.shape:
            rows = labels != new_labels
            if not torch.allclose(logits[rows], new_logits[rows], atol=1e-5):
                return True
    return False


def _beats_chance(bench: Bench, text: RandomText, network: Network) -> str | None:
    updates = bench.train(network, text.fresh)
    while next(updates) < TRAINING_STEPS:
        pass
    chance, examples = math.log(len(text.letters)), text.fresh(0, 8 * BATCH_SIZE)
    for logits, labels in TokenPredictions(network, examples, text.vocabulary_sizes).calls:
        is_letter = torch.isin(labels, torch.from_numpy(text.letters))
        loss = F.cross_entropy(logits[is_letter], labels[is_letter]).item()
        if loss < LOWEST_SHARE_OF_CHANCE * chance:
            return f"On random text the loss fell to {loss:.2f}; chance is {chance:.2f}. {ADVICE}"
    return None
