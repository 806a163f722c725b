"""What many tests share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import uer
from uer.commands import pretrain
from uer.commands.flags import checked, read_settings
from uer.commands.run.resolve import resolve
from uer.data.loader import LoaderContext, SequenceOptions
from uer.data.stream import build_examples
from uer.model.objective import Objective
from uer.settings import Settings

ROOT = Path(__file__).parent.parent
SAMPLES = {
    layout: next(ROOT.glob(f"corpora/{layout}.*"))
    for layout in ("documents", "labelled", "parallel")
}
TINY = {"hidden_size": 32, "layers_num": 2, "seq_length": 24, "precision": "fp32", "device": "cpu"}
PLUGIN = ROOT / "tests/plugins.py"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def shared(relative):
    if "UER_TEST_DATA" not in os.environ:
        pytest.skip("UER_TEST_DATA does not name the folder of public corpora")
    return Path(os.environ["UER_TEST_DATA"], relative)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def train(dataset, output="model.bin", **settings):
    defaults = TINY | {"total_steps": 4, "batch_size": 8, "report_steps": 1, "quiet": True}
    return uer.pretrain(dataset_path=dataset, output_model_path=output, **defaults | settings)


def flags(**settings):
    words = []
    for name, value in settings.items():
        words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return words


def script(name, **settings):
    return [sys.executable, str(ROOT / f"{name}.py"), *flags(**settings)]


def start(words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, start_new_session=True, **pipes | options)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


def metrics(output="model.bin", split="train"):
    path = Path(f"{output}.logs/metrics.jsonl")
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, whole) if line["split"] == split]


def losses(output="model.bin", split="train"):
    return [line["loss"] for line in metrics(output, split)]


def weights(path="model.bin"):
    return torch.load(path, weights_only=True)["weights"]


def assert_identical(first, second):
    first, second = weights(first), weights(second)
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def numbered(lengths, name="numbered.pt"):
    """A dataset in which every token is different. `lengths` has each document's lines' sizes."""
    numbers = iter(range(10**6))
    documents = [
        [" ".join(f"w{next(numbers)}" for _ in range(n)) for n in lines] for lines in lengths
    ]
    vocabulary = write(f"{name}.txt", "\n".join(SPECIAL + [f"w{n}" for n in range(next(numbers))]))
    return uer.preprocess(documents, tokenizer="space", vocab_path=vocabulary, dataset_path=name)


def source(dataset, target, training=True, **typed):
    settings = Settings(typed | {"target": target})
    objective = Objective(settings)
    context = LoaderContext(
        dataset, settings.take(SequenceOptions), objective.visibility[0], training
    )
    return objective.examples(context)


def resolved(**typed):
    """The spec of a `pretrain` command, on the bundled sample unless it is given data."""
    return resolve(checked(read_settings(typed), pretrain.sections()))[0]


def epoch(dataset, target, key=0, **typed):
    examples = source(dataset, target, **typed)
    return build_examples(examples, range(len(examples)), key)


def unmasked(example):
    tokens = example.tokens.copy()
    tokens[example.terms["mlm"].at] = example.terms["mlm"].labels
    return tokens


def random_examples(lengths, vocab_size=50, seed=0):
    rng = np.random.default_rng(seed)
    return [
        uer.Example(rng.integers(5, vocab_size, n), (np.arange(n) >= n // 2).astype(int))
        for n in lengths
    ]


def shaken(module, seed=0):
    """Fresh weights are so small that a fault can hide below any tolerance."""
    generator = torch.Generator().manual_seed(seed)
    for param in module.parameters():
        param.data.add_(torch.randn(param.shape, generator=generator), alpha=0.15)
    return module.eval()
