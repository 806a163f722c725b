"""Scores held-out examples: the same ones, with the same masks, in every run."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from uer.data.batch import collate
from uer.data.example import Example
from uer.data.stream import LoadedExamples, build_examples
from uer.distributed.world import World
from uer.kernels.linear import reusing_weights
from uer.kernels.precision import autocast
from uer.model.network import Network
from uer.model.target import Outcomes
from uer.nn.losses import Term
from uer.training.tally import Tally, term_sums

HELD_OUT_KEY = 0
Guess = tuple[str, int, np.ndarray, np.ndarray]
"""A term, an example's index, its labels, and the model's guesses for them."""


@reusing_weights()
def evaluate(
    network: Network, examples: LoadedExamples, batch_size: int, precision: str, world: World
) -> dict[str, float]:
    """Whole batches go to the processes in turn, so the number of processes changes nothing."""
    was_training, tally, guesses = network.training, Tally(), list[Guess]()
    network.eval()
    batch_count = math.ceil(len(examples) / batch_size)
    with autocast(world.device, precision):
        for first in range(world.rank, batch_count, world.size):
            # Strided batches are as mixed as shuffled ones, which matters if examples interact.
            indices = range(first, len(examples), batch_count)
            built = build_examples(examples, indices, HELD_OUT_KEY)
            batch = collate(built).to(world.device)
            terms = network(batch)
            tally.add(term_sums(terms, batch))
            guesses += _guesses_by_example(terms, built, indices)
        metrics = tally.metrics(world, network.trainers)
        outcomes = _outcomes(world.gather_on_first(guesses))
        if world.rank == 0:
            for trainer, loader in zip(network.trainers, examples.loaders, strict=True):
                extra = trainer.evaluate(loader, outcomes)
                metrics |= {name: float(value) for name, value in extra.items()}
    network.train(was_training)
    return world.all_gather(metrics)[0]


def _guesses_by_example(
    terms: Mapping[str, Term], examples: list[Example], indices: range
) -> Iterator[Guess]:
    for name, term in terms.items():
        if term.guesses is not None:
            labels = [example.terms[name].labels for example in examples]
            guesses = term.guesses.cpu().split([len(each) for each in labels])
            for index, wanted, guessed in zip(indices, labels, guesses, strict=True):
                yield name, index, wanted, np.array(guessed.tolist())


def _outcomes(by_rank: list[list[Guess]]) -> Outcomes:
    outcomes = collections.defaultdict(list)
    for term, _, labels, guesses in sorted(itertools.chain(*by_rank), key=lambda each: each[:2]):
        outcomes[term].append((labels, guesses))
    return outcomes
