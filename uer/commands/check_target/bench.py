"""The tiny model and data on which a target is checked."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from uer.data.batch import collate
from uer.data.dataset import Dataset
from uer.data.example import Example
from uer.data.ranges import Ranges
from uer.data.stream import LoadedExamples, Stream
from uer.distributed.world import World
from uer.model.architecture import Architecture
from uer.model.network import Network
from uer.nn.initialisation import InitOptions
from uer.optim.optimization import Optimization
from uer.settings import Settings
from uer.training.passes import Pass
from uer.training.step import Updater

MOST_TOKENS, FEWEST_RECORDS = 20_000, 4
BATCH_SIZE, PROGRESS, LEARNING_RATE = 8, 0.5, 5e-3


class Inapplicable(Exception):
    """The check cannot judge this target."""


class Bench:
    def __init__(
        self,
        architecture: Architecture,
        init: InitOptions,
        dataset: Dataset,
        folder: Path,
        plugins: list[str],
    ) -> None:
        self.architecture, self.folder, self.plugins = architecture, folder, plugins
        self.init = init
        self.schema = architecture.objective.extended(dataset.schema)
        last = dataset.record_of(dataset.line_at(min(MOST_TOKENS, dataset.token_count - 1)))
        count = min(max(last + 1, FEWEST_RECORDS), len(dataset.records))
        self.dataset = dataset.read_as(self.schema, dataset.name).limited_to(
            Ranges.of(np.arange(count))
        )
        self.examples = self.draw(self.source(), 0, BATCH_SIZE)

    def source(self, dataset: Dataset | None = None) -> LoadedExamples:
        return self.architecture.examples(dataset or self.dataset, training=True)

    @staticmethod
    def draw(source: LoadedExamples, start: int, count: int) -> list[Example]:
        return Stream([source], [], seed=0).examples(range(start, start + count), PROGRESS)

    def network(self, shaken: bool = True) -> Network:
        """The same each time, and without dropout. Shaken weights make small faults show."""
        torch.manual_seed(0)
        network = self.architecture.fresh_network(self.schema, self.init, [self.dataset]).eval()
        for param in network.parameters() if shaken else ():
            param.data.add_(torch.randn_like(param), alpha=0.1)
        return network

    @staticmethod
    @torch.no_grad()
    def losses(network: Network, examples: Sequence[Example], seed: int = 0) -> dict[str, float]:
        torch.manual_seed(seed)
        return {name: term.loss.item() for name, term in network(collate(examples)).items()}

    def gradients(
        self, parts: Sequence[Sequence[Example]], world: World | None = None
    ) -> dict[str, Tensor]:
        """Of the mean loss of all the bench's examples, of which this process takes `parts`."""
        updater = self.updater(self.network(), world)
        updater.backward([collate(part) for part in parts], collate(self.examples).counts, seed=0)
        return {
            name: p.grad for name, p in updater.network.trainable().items() if p.grad is not None
        }

    @staticmethod
    def updater(network: Network, world: World | None = None) -> Updater:
        return Updater(
            Pass(network, "fp32"), Optimization(Settings({"optimizer": "adamw"})), world or World()
        )

    def train(
        self, network: Network, examples: Callable[[int], Sequence[Example]]
    ) -> Iterator[int]:
        """Yields after each update, for ever."""
        updater = self.updater(network)
        for step in itertools.count():
            self.update(updater, examples(step), seed=step)
            network.after_update(PROGRESS)
            yield step + 1

    @staticmethod
    def update(updater: Updater, examples: Sequence[Example], seed: int) -> None:
        batch = collate(examples)
        updater.backward([batch], batch.counts, seed)
        updater.step(LEARNING_RATE)

    @functools.cached_property
    def _is_random(self) -> bool:
        network = self.network()
        return self.losses(network, self.examples, 0) != self.losses(network, self.examples, 1)

    def require_exact_losses(self) -> None:
        if self._is_random:
            raise Inapplicable(
                "the Loss draws random numbers; draw them in the DataLoader to have this checked"
            )

    def require_separate_examples(self) -> None:
        if self.architecture.objective.examples_interact:
            raise Inapplicable("the Trainer declares that examples interact")
        self.require_exact_losses()
