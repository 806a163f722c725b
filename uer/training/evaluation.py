"""Scores held-out examples: the same ones, with the same masks, in every run."""

from collections.abc import Iterable, Mapping

import torch

from uer.data.batch import collate
from uer.data.stream import LoadedExamples, build_examples
from uer.training.compute import autocast
from uer.training.network import Network
from uer.training.tally import Tally
from uer.training.world import World

HELD_OUT_KEY = 0


@torch.no_grad()
def evaluate(
    network: Network, examples: LoadedExamples, batch_size: int, precision: str, world: World
) -> dict[str, float]:
    """Whole batches go to the processes in turn, so their number changes nothing."""
    was_training, tally = network.training, Tally()
    network.eval()
    indices = range(len(examples))
    with autocast(world.device, precision):
        # Strided batches are as mixed as shuffled ones, which matters if examples interact.
        batches = -(-len(indices) // batch_size)
        for first in range(world.rank, batches, world.size):
            batch = collate(build_examples(examples, indices[first::batches], HELD_OUT_KEY))
            tally.add(network(batch.to(world.device)), batch.counts)
        metrics = tally.metrics(world, network.trainers)
        if world.rank == 0:
            for trainer, loader in zip(network.trainers, examples.loaders, strict=True):
                metrics |= {name: float(value) for name, value in trainer.evaluate(loader).items()}
    network.train(was_training)
    return metrics


def weighted_mean(parts: Iterable[tuple[float, Mapping[str, float]]]) -> dict[str, float]:
    weights, metrics = zip(*parts, strict=True)
    pairs = list(zip(weights, metrics, strict=True))
    return {name: sum(w * each[name] for w, each in pairs) / sum(weights) for name in metrics[0]}
