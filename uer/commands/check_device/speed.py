"""Training speed on random text, with the run's own batches, workers and step."""

import contextlib
import itertools
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from uer.commands.preprocess import preprocess
from uer.data.batch import collate
from uer.data.dataset import Dataset
from uer.data.options import BatchOptions
from uer.data.shapes import Shapes
from uer.data.stream import Stream
from uer.distributed.world import World
from uer.kernels.linear import project
from uer.kernels.memory import keeping_freed_memory
from uer.kernels.precision import DTYPES, fastest_precision
from uer.model.architecture import Architecture
from uer.model.network import Network
from uer.optim.optimization import Optimization
from uer.resources import read_config
from uer.settings import Settings
from uer.text.base import SPECIAL_TOKENS
from uer.training.feed import Feed
from uer.training.options import ComputeOptions
from uer.training.passes import Pass
from uer.training.routes import PLAIN, Route
from uer.training.step import Updater

WARM_UP_STEPS, WINDOWS, SECONDS_PER_WINDOW = 4, 3, 1.5


class Workload(NamedTuple):
    preset: str
    vocab_size: int
    seq_length: int
    batch_size: int

    @property
    def settings(self) -> Settings:
        running_text = {"full_sentences": True} if self.preset.startswith("gpt2") else {}
        return Settings(read_config(self.preset) | running_text | {"seq_length": self.seq_length})


class Speed(NamedTuple):
    tokens_per_second: float
    peak_bytes: int
    flops_per_token: float = 0.0


def workloads(device: torch.device) -> list[Workload]:
    if device.type == "cpu":
        return [Workload("bert/mini", 30522, 128, 32), Workload("gpt2/mini", 50257, 256, 8)]
    # As many tokens as the peer can hold too: 32,768 on a card of 80 GB.
    tokens = 2 ** int(np.log2(torch.cuda.get_device_properties(device).total_memory / 2.2e6))
    tokens = min(max(tokens, 1024), 2**15)
    return [
        Workload("bert/base", 30522, 128, tokens // 128),
        Workload("gpt2/small", 50257, 1024, tokens // 1024),
    ]


def matmul_rate(device: torch.device) -> float:
    """FLOP/s of a large product, by the fastest kernel known for it."""
    rows, inner, outer = (4096, 768, 3072) if device.type == "cpu" else (16384, 4096, 4096)
    dtype = DTYPES[fastest_precision(device.type)]
    x, weight = (torch.randn(size, inner, device=device).to(dtype) for size in (rows, outer))

    def multiply() -> int:
        project(x, weight, None)
        return 2 * rows * inner * outer

    return measure(multiply, device).tokens_per_second


def training_speed(workload: Workload, route: Route, device: torch.device) -> Speed:
    architecture, dataset = Architecture(workload.settings), _random_text(workload.vocab_size)
    stream, size = Stream([architecture.examples(dataset, True)], [], 0), workload.batch_size
    network, world = architecture.network(dataset.schema).to(device), World(device=device)
    flops = _flops_per_token(network, stream)
    shapes = Shapes(
        [collate(stream.examples(range(n * size, n * size + size), 0)) for n in range(16)]
    )
    del shapes.usual[:-1]  # There is time to compile one shape only.
    forward = Pass(network, fastest_precision(device.type), route, shapes)
    updater, steps = Updater(forward, Optimization(workload.settings), world), itertools.count()
    workers = ComputeOptions().workers(device.type)
    feed = Feed(stream, BatchOptions(size), world, forward.shapes, workers)

    def update() -> int:
        step, (part,) = next(steps), feed.take()
        feed.request(step + 1, lambda _: 0.0)
        updater.backward([part.batch], part.counts, step)
        updater.step(1e-5)
        return part.token_count

    with contextlib.closing(feed), route.switches():
        feed.request(0, lambda _: 0.0)
        return measure(update, device)._replace(flops_per_token=flops)


@keeping_freed_memory()
def measure(update: Callable[[], int], device: torch.device) -> Speed:
    """`update` returns its tokens. The rate is the median of a few windows."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def window(steps: int) -> tuple[int, float]:
        started = now()
        return sum(update() for _ in range(steps)), now() - started

    window(WARM_UP_STEPS)
    steps = max(round(SECONDS_PER_WINDOW / window(2)[1] * 2), 1)
    rate = statistics.median(tokens / seconds for tokens, seconds in map(window, [steps] * WINDOWS))
    if device.type == "cuda":
        return Speed(rate, torch.cuda.max_memory_reserved())
    unit = 1 if sys.platform == "darwin" else 1024
    return Speed(rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)


def _random_text(vocab_size: int) -> Dataset:
    words = np.array([f"w{number}" for number in range(vocab_size - len(SPECIAL_TOKENS))])
    Path("vocab.txt").write_text("\n".join([*SPECIAL_TOKENS.values(), *words]))
    drawn = np.random.default_rng(0).choice(words, (64, 256, 21))
    documents = [[" ".join(line) for line in document] for document in drawn]
    return preprocess(documents, tokenizer="space", vocab_path="vocab.txt", quiet=True)


def _flops_per_token(network: Network, stream: Stream) -> float:
    """Of the products with weights, forward and backward. Attention's own do not count."""
    batch = collate(stream.examples(range(2), 0)).to(network.encoder.device)
    with PLAIN.switches(), torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(batch)
    counts = counter.get_flop_counts()["Global"]
    return (
        3
        * (counts.get(torch.ops.aten.mm, 0) + counts.get(torch.ops.aten.addmm, 0))
        / batch.token_count
    )
