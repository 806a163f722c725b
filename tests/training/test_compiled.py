"""`--compile on` runs on a CPU the step that a GPU runs."""

import os
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch._dynamo.utils import counters

import uer
from tests.release.test_stored_files import CURVES, STORED, assert_follows
from tests.support import ROOT, losses, train, write
from uer.distributed.parallel import Parallel
from uer.distributed.world import World
from uer.kernels.compiler import CACHE_VARIABLE, lasting_cache
from uer.optim.optimization import Optimization
from uer.settings import Settings
from uer.training.routes import COMPILED
from uer.training.stepper import Stepper

RECURRENT = ("bilm",)


@pytest.fixture
def only_traced():
    """Writing and building C++ takes most of the time, so one test alone does that."""
    counters.clear()
    with torch.compiler.set_stance(force_backend="aot_eager"):
        yield


def follow_curve(name, **changes):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    Path("examples").symlink_to(ROOT / "examples")
    settings = CURVES[name]["settings"] | {"compile": "on", "output_model_path": "m.bin"}
    assert_follows(uer.pretrain(**settings | changes).history, CURVES[name]["losses"])
    return Path("m.bin.logs/train.log").read_text()


@pytest.mark.parametrize("name", ["bert", "lm-gatedcnn", "bilm", "cls", "ner", "s2s"])
def test_a_built_in_target_compiles_whole_and_follows_its_curve(only_traced, monkeypatch, name):
    """`tests/cuda` has the other targets. Tracing is slow, so only bert gets all of its shapes."""
    if name != "bert":
        monkeypatch.setattr("uer.data.shapes.DEVIATIONS", (4.5,))
    (plan,) = re.findall("the whole step.*", follow_curve(name, loader_workers=1))
    breaks = [
        reason for reason in counters["graph_break"] if not (name in RECURRENT and "RNN" in reason)
    ]
    assert breaks == []
    # The pass, and the optimizer on made-up tensors and on the real ones.
    assert name in RECURRENT or counters["stats"]["unique_graphs"] <= plan.count(" or ") + 3


def test_the_real_compiler_with_two_processes_accumulation_and_recomputation():
    split = {"world_size": 2, "batch_size": 2, "accumulation_steps": 2}
    assert "the whole step" in follow_curve("mlm", **split, activation_checkpointing=True)


WATCHING = """
import uer
from uer.targets.mlm import MlmDataLoader, MlmLoss, MlmOptions

class Watching(MlmLoss):
    def forward(self, hidden, batch):
        assert len(batch.tokens) == batch.layout.lengths.sum() and batch.labels["mlm"].min() >= 0
        return super().forward(hidden, batch)

uer.register_target("watching", MlmDataLoader, Watching, options=MlmOptions)
"""


def test_a_plugin_sees_no_filler_and_gets_compiled_layers(only_traced, documents):
    run = {"plugin": write("watching.py", WATCHING), "target": ["watching", "nsp"], "dropout": 0}
    train(documents, "eager.bin", **run)
    train(documents, **run, compile="on")
    assert "layer by layer" in Path("model.bin.logs/train.log").read_text()
    assert counters["stats"]["calls_captured"] > 100
    assert losses() == pytest.approx(losses("eager.bin"), abs=1e-5)


def test_the_cache_lasts_unless_the_user_has_placed_it(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    placed = os.environ[CACHE_VARIABLE]
    with lasting_cache(3):
        assert os.environ[CACHE_VARIABLE] == placed
    monkeypatch.delenv(CACHE_VARIABLE)
    with lasting_cache(3):
        assert os.environ[CACHE_VARIABLE] == str(tmp_path / "uer/compiled/3")
    assert str(tmp_path) not in os.environ[CACHE_VARIABLE]


@pytest.mark.parametrize("in_one_block", [False, True])
def test_weights_that_share_a_block_as_under_cudnn_get_the_eager_optimizer(in_one_block):
    parts = torch.zeros(8).split(4) if in_one_block else [torch.zeros(4), torch.zeros(4)]
    parallel = Parallel(torch.nn.ParameterList(parts), World())
    stepper = Stepper(parallel, Optimization(Settings({})), "fp32", COMPILED)
    assert (stepper.compiled is None) == in_one_block
