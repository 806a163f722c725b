"""Whole runs on a GPU, or on the fake one: the CPU's stored curves, with no wait in an update."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch._dynamo.utils import counters

import uer
from tests.host_work import HostWork
from tests.support import ROOT, losses, train, write
from uer.model.network import Network
from uer.registry import OPTIMIZERS
from uer.training.loop import Loop

pytestmark = pytest.mark.cuda
STORED = ROOT / "tests/release/0.1.0"
CURVES = json.loads((STORED / "curves.json").read_text())
TOLERANCE = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.05}


@pytest.fixture
def host(monkeypatch):
    """Watches every update but the first, and the Trainer's hook after it."""
    work, update, after_update = HostWork(), Loop._update, Network.after_update

    def watched_update(loop, now, *more):
        if now.step == 0:
            return update(loop, now, *more)
        work.launches.clear()
        with work:
            return update(loop, now, *more)

    def watched_hook(*args):
        with work:
            after_update(*args)

    monkeypatch.setattr(Loop, "_update", watched_update)
    monkeypatch.setattr(Network, "after_update", watched_hook)
    return work


def follow_curve(name, **changes):
    """Returns the plan, which names any step down."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    Path("examples").symlink_to(ROOT / "examples")
    settings = CURVES[name]["settings"] | {"device": "cuda", "output_model_path": "m.bin"} | changes
    model = uer.pretrain(**settings)
    tolerance = TOLERANCE[settings["precision"]]
    for line, wanted in zip(model.history, CURVES[name]["losses"], strict=True):
        # At so high a rate, later steps blow rounding up, on a CPU too.
        if line["step"] <= 8 or settings["precision"] == "fp32":
            found = {key: line[key] for key in wanted}
            assert found == pytest.approx(wanted, rel=tolerance, abs=tolerance)
    plan = Path("m.bin.logs/train.log").read_text()
    assert "running without" not in plan
    return plan


@pytest.mark.parametrize("name", CURVES)
def test_each_target_and_example_follows_its_curve_and_never_waits(host, name):
    follow_curve(name, precision="bf16")
    assert host.launches.total() > 50
    assert host.waits == []


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ["bert", "nsp", "cls", "lm-gru"])
def test_each_precision_and_optimizer(host, name, precision):
    used = {CURVES[each]["settings"]["optimizer"] for each in ("bert", "nsp", "cls")}
    assert used | {"muon"} == set(OPTIMIZERS.built_in())
    follow_curve(name, precision=precision)
    assert host.waits == []


@pytest.mark.parametrize(
    ("name", "precision"), [("mlm", "bf16"), ("lm", "fp16"), ("regression", "bf16")]
)
def test_the_compiled_step_leaves_the_host_little_to_do(host, name, precision):
    counters.clear()
    with host.seeing_compiled_regions():
        plan = follow_curve(name, precision=precision, compile="on")
    assert "the whole step, replayed as CUDA graphs" in plan
    assert not counters["graph_break"]
    assert (host.waits, host.compiled_calls > 0) == ([], True)
    assert host.launches.total() <= 30


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_muon_never_waits(host, documents, precision):
    run = {"optimizer": "muon", "learning_rate": 0.01, "total_steps": 10}
    train(documents, **run, device="cuda", precision=precision)
    assert (host.waits, host.launches["baddbmm"] > 0) == ([], True)
    assert losses()[-1] < losses()[0] - 0.1


PLANTED = """
import torch, uer
from uer.targets.mlm import MlmDataLoader, MlmLoss, MlmOptions

class Planted(MlmLoss):
    def forward(self, hidden, batch):
        return super().forward({{"mlm": hidden["mlm"] * {factor}}}, batch)

uer.register_target("planted", MlmDataLoader, Planted, options=MlmOptions)
"""


@pytest.mark.parametrize(
    "factor",
    ["batch.tokens.min().item()", "len(batch.tokens[batch.tokens > 9])", "torch.ones(32).cuda()"],
)
def test_a_planted_wait_is_seen(host, documents, factor):
    plugin = write("planted.py", PLANTED.format(factor=factor))
    train(documents, plugin=plugin, target="planted", device="cuda")
    assert len(host.waits) >= 3


def test_a_planted_cpu_tensor_is_refused(documents):
    plugin = write("planted.py", PLANTED.format(factor="torch.ones(32)"))
    with pytest.raises(RuntimeError, match="same device"):
        train(documents, plugin=plugin, target="planted", device="cuda")


@pytest.mark.parametrize("optimizer", ["bertadam", "adamw", "lamb", "muon"])
def test_a_run_resumes_on_the_gpu_and_on_a_cpu(documents, optimizer):
    run = {"device": "cuda", "optimizer": optimizer, "save_checkpoint_steps": 2, "dropout": 0}
    train(documents, "whole/model.bin", **run, learning_rate=3e-3)
    for device in ("cuda", "cpu"):
        Path(device).mkdir()
        shutil.copy("whole/model.bin-2", device)
        train(documents, f"{device}/model.bin", **run | {"device": device})
        assert losses(f"{device}/model.bin") == pytest.approx(
            losses("whole/model.bin")[2:], abs=1e-4
        )


def test_bf16_is_given_up_on_a_card_without_it(documents, monkeypatch):
    run = {"device": "cuda", "precision": "auto", "save_checkpoint_steps": 2}
    first = train(documents, **run).settings["precision"]
    for name in ("model.bin", "model.bin-4"):
        Path(name).unlink()
    monkeypatch.setattr("uer.kernels.precision.fastest_precision", lambda _: "fp16")
    assert (first, train(documents, **run).settings["precision"]) == ("bf16", "fp16")
    assert "at step 2" in Path("model.bin.logs/train.log").read_text()


def test_the_plan_says_that_gpus_are_idle(documents, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    train(documents, device="cuda", world_size=1)
    assert "1 of this machine's 8 GPUs" in Path("model.bin.logs/train.log").read_text()
