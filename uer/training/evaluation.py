"""Scores held-out examples: the same ones, with the same masks, in every run."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from uer.data.batch import collate
from uer.data.stream import LoadedExamples, build_examples
from uer.distributed.world import World
from uer.kernels.precision import autocast
from uer.kernels.products import reusing_weights
from uer.model.network import Network
from uer.training.tally import Tally

HELD_OUT_KEY = 0


@reusing_weights()
def evaluate(
    network: Network, examples: LoadedExamples, batch_size: int, precision: str, world: World
) -> dict[str, float]:
    """Whole batches go to the processes in turn, so their number changes nothing."""
    was_training, tally = network.training, Tally()
    network.eval()
    indices = range(len(examples))
    found: list[tuple[str, int, np.ndarray, np.ndarray]] = []
    with autocast(world.device, precision):
        # Strided batches are as mixed as shuffled ones, which matters if examples interact.
        batches = -(-len(indices) // batch_size)
        for first in range(world.rank, batches, world.size):
            built = build_examples(examples, indices[first::batches], HELD_OUT_KEY)
            batch = collate(built)
            terms = network(batch.to(world.device))
            tally.add(terms, batch.counts)
            for name, term in terms.items():
                if term.guesses is not None:
                    labels = [example.terms[name].labels for example in built]
                    guesses = term.guesses.cpu().split([len(each) for each in labels])
                    for index, wanted, guessed in zip(
                        indices[first::batches], labels, guesses, strict=True
                    ):
                        found.append((name, index, wanted, np.array(guessed.tolist())))
        metrics = tally.metrics(world, network.trainers)
        outcomes = collections.defaultdict(list)
        everyones = (each for part in world.gather_on_first(found) for each in part)
        for name, _, wanted, guessed in sorted(everyones, key=lambda each: each[:2]):
            outcomes[name].append((wanted, guessed))
        if world.rank == 0:
            for trainer, loader in zip(network.trainers, examples.loaders, strict=True):
                extra = trainer.evaluate(loader, outcomes)
                metrics |= {name: float(value) for name, value in extra.items()}
        metrics = world.everyones(metrics)[0]
    network.train(was_training)
    return metrics


def weighted_mean(parts: Iterable[tuple[float, Mapping[str, float]]]) -> dict[str, float]:
    weights, metrics = zip(*parts, strict=True)
    pairs = list(zip(weights, metrics, strict=True))
    return {name: sum(w * each[name] for w, each in pairs) / sum(weights) for name in metrics[0]}
