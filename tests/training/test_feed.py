"""Worker processes change no batch, report their errors, and end with the run."""

import multiprocessing
import os
import signal
from pathlib import Path

import pytest

import uer
from tests.support import TINY, assert_identical, metrics, script, start, train, wait_until
from uer.targets.mlm import MlmDataLoader, MlmLoss, MlmOptions


def register(name, annotate):
    """As in a notebook: no other process could import this class."""

    class Loader(MlmDataLoader):
        def annotate(self, example, rng):
            annotate(self, example)
            super().annotate(example, rng)

    uer.register_target(name, Loader, MlmLoss, options=MlmOptions)


@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_workers_give_the_same_run_and_resume_it(documents, accumulation_steps):
    def shorten(loader, example):
        example.tokens[1 : 1 + int(loader.progress * 6)] = 5

    register("curriculum", shorten)
    run = {"target": "curriculum", "total_steps": 7, "accumulation_steps": accumulation_steps}
    train(documents, "thread.bin", **run)
    train(documents, **run, loader_workers=3, save_checkpoint_steps=4)
    assert_identical("thread.bin", "model.bin")
    os.remove("model.bin")
    train(documents, **run, loader_workers=2)
    assert_identical("thread.bin", "model.bin")
    assert multiprocessing.active_children() == []


def refuse():
    raise uer.UerError("Too short.")


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (refuse, "^Too short.$"),
        (lambda: 1 / 0, r"(?s)test_feed\.py.*ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "builds batches died"),
    ],
)
def test_a_failure_in_a_worker_ends_the_run_with_its_cause(documents, fail, message):
    parent = os.getpid()
    register("failing", lambda *_: os.getpid() != parent and fail())
    with pytest.raises(Exception, match=message):
        train(documents, target="failing", loader_workers=2)
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize("stop", ["signal to all", "kill"])
def test_workers_neither_spoil_a_stop_nor_outlive_a_kill(documents, stop):
    run = TINY | {"dataset_path": documents, "total_steps": 10**6, "loader_workers": 2}
    process = start(script("pretrain", **run, output_model_path="model.bin", report_steps=1))
    wait_until(lambda: len(metrics()) > 2)
    if stop == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGTERM)
    process.communicate(timeout=30)  # Ends only when no process holds the output open.
    saved = len(list(Path().glob("model.bin-*")))
    assert (process.returncode, saved) == ((-9, 0) if stop == "kill" else (75, 1))
