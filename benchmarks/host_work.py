"""What the host does in a steady update on the CUDA route, and to receive a batch.

    python benchmarks/host_work.py [--config_path bert/base]

Without a GPU it counts on the tests' fake one, which dispatches the same operators.
"""

import argparse
import importlib.metadata
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
if importlib.metadata.version("torch").endswith("+cpu"):
    from tests import fake_cuda

    fake_cuda.install()

import numpy as np
import torch

import uer
from tests.host_work import HostWork
from tests.support import resolved
from uer.data.batch import collate
from uer.data.shapes import Shapes, shape_of, token_count_of
from uer.distributed.world import World
from uer.training.data import RunData
from uer.training.feed import Feed
from uer.training.passes import Pass
from uer.training.routes import EAGER, GRAPH
from uer.training.routing import sampled_shapes
from uer.training.step import Updater
from uer.training.tally import Tally

DATA = Path(os.environ.get("UER_TEST_DATA", ""))
WORLD = World(device=torch.device("cuda", 0))


def open_run(dataset, **settings):
    spec = resolved(dataset_path=[dataset], **settings)
    return spec, RunData(spec, [uer.data.dataset.Dataset.open(dataset)], [])


def count_operators(dataset, config, route):
    spec, data = open_run(dataset, config_path=config, batch_size=2)
    network = spec.architecture.network(data.schema).to(WORLD.device)
    batch = collate(data.stream.examples(range(2), 0.0))
    forward = Pass(network, "bf16", route, Shapes([batch]))
    updater, total, work = Updater(forward, spec.optimization, WORLD), Tally(), HostWork()
    padded = (forward.shapes.pad(batch) if forward.shapes else batch).to(WORLD.device)
    with work.seeing_compiled_regions():
        for step in range(3):
            work.launches.clear()
            work.waits, work.compiled_calls = [], 0
            with work:
                tally = updater.backward([padded], batch.counts, step)
                total.merge(tally, updater.step(1e-4).isfinite())
    print(
        f"{config}, {route.name}: {work.launches.total()} operators and {work.compiled_calls} "
        f"compiled regions, {len(work.waits)} reads. {dict(work.launches.most_common(8))}"
    )


def count_shapes(name, dataset, updates, **settings):
    spec, data = open_run(dataset, **settings)
    shapes, size, seen, filler = sampled_shapes(spec, data), spec.batches.batch_size, set(), []
    for step in range(updates):
        batch = collate(data.stream.examples(range(step * size, (step + 1) * size), step / updates))
        shape = shape_of(shapes.pad(batch))
        seen.add(str(shape))
        filler.append((token_count_of(shape) - batch.token_count, token_count_of(shape)))
    spare, padded = np.array(filler).T
    print(
        f"{name}, {(padded - spare).mean():,.0f} tokens: {len(seen)} shapes in {updates:,} updates; "
        f"filler is {spare.sum() / padded.sum():.1%} in all, {(spare / padded).max():.1%} at most"
    )


def time_receiving(dataset, updates=100, seconds_per_update=0.04):
    """The pause stands for an update at 800,000 tokens a second."""
    spec, data = open_run(dataset, target=["mlm"], whole_word_masking=True, batch_size=272, packing=True)
    feed = Feed(data.stream, spec.batches, WORLD, sampled_shapes(spec, data), workers=3)
    seconds, tokens = [], []
    feed.request(0, lambda _: 0.0)
    time.sleep(1)
    for step in range(updates):
        started = time.perf_counter()
        (batch,) = feed.take()
        feed.request(step + 1, lambda _: 0.0)
        seconds.append(time.perf_counter() - started)
        tokens.append(batch.token_count)
        time.sleep(seconds_per_update)
    feed.close()
    print(
        f"receiving {np.mean(tokens):,.0f} whole-word tokens: {1000 * np.mean(seconds):.2f} ms on "
        f"average, {1000 * np.percentile(seconds, 95):.2f} ms at the 95th percentile"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config_path", default="bert/base")
    parser.add_argument("--parts", nargs="+", default=["operators", "shapes", "receiving"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        dataset = uer.preprocess(
            corpus_path=DATA / "corpora/en_docs.train.txt",
            vocab_path=DATA / "vocab/google_uncased_en_vocab.txt",
            dataset_path=f"{folder}/dataset.pt",
        ).name
        if "operators" in args.parts:
            for route in (EAGER, GRAPH):
                count_operators(dataset, args.config_path, route)
        if "shapes" in args.parts:
            for size in (32, 144, 512):
                count_shapes("pairs", dataset, 1000, target=["bert"], batch_size=size)
            for size in (32, 600, 2048):
                count_shapes("single sentences", dataset, 1000, target=["mlm"], batch_size=size)
        if "receiving" in args.parts:
            time_receiving(dataset)


if __name__ == "__main__":
    main()
