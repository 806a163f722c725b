"""Sizes past a stated limit, and output that cannot be written, get a message at once."""

import importlib
import os
import subprocess
import sys

import pytest

import uer
from tests.support import SAMPLES, train, write
from uer.cli import VERBS
from uer.settings import flags_of


@pytest.mark.parametrize("verb", VERBS)
def test_every_whole_number_but_the_seed_has_a_limit(verb):
    sections = importlib.import_module(f"uer.commands.{verb.replace('-', '_')}").sections()
    numbers = [f for _, options in sections for f in flags_of(options) if f.kind is int]
    assert {flag.name for flag in numbers if flag.maximum is None} <= {"seed"}


@pytest.mark.parametrize(
    "line",
    [
        "--vocab_size 1e12",
        "--hidden_size 1e30",
        "--hidden_size 131072 --layers_num 1024",
        "--layers_num 1e8",
        "--batch_size 1e9",
        "--accumulation_steps 1e12",
        "--batch_size 1e5 --accumulation_steps 1e4",
        "--world_size 5000",
        "--epochs 1e308",
    ],
)
def test_a_run_of_absurd_size_is_refused(cli, line):
    status, _, errors = cli("pretrain", "--corpus_path", SAMPLES["documents"], *line.split())
    assert (status, line.split()[0] in errors, os.listdir()) == (2, True, [])


@pytest.mark.parametrize("size", [{"beam_size": 10**6}, {"max_new_tokens": 1e30}])
def test_generation_of_absurd_size_is_refused(documents, size):
    with pytest.raises(uer.UerError, match="must be at most"):
        train(documents, target="lm").generate("the", **size)


@pytest.mark.parametrize("depth", [500, 100_000])
def test_a_deeply_nested_config_is_refused(cli, depth):
    config = write("c.json", f'{{"seed": {"[" * depth}{"]" * depth}}}')
    status, _, errors = cli("pretrain", "--config_path", config)
    assert (status, len(errors) < 200) == (2, True)


def test_standard_output_on_a_full_device(documents):
    with open("/dev/full", "w") as full:
        words = [sys.executable, "-m", "uer", "inspect", documents]
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "uer: Cannot write the output: No space left on device.\n",
    )
