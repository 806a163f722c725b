"""A fault planted in each fast path makes a run step down, and `check-device` fail."""

from pathlib import Path

import pytest
import torch

from tests.support import losses, train, weights, write
from uer.commands.check_device import checks
from uer.commands.check_device.jobs import Fault
from uer.kernels import attention, compilable_loss, half_weights, linear, vocabulary_loss
from uer.optim import bert_adam
from uer.training import fast_layers, passes, routing
from uer.training.routes import COMPILED, EAGER, GRAPH, PLAIN, PORTABLE, ROUTES

pytestmark = pytest.mark.cuda
RUN = {"device": "cuda", "precision": "bf16", "target": "lm", "full_sentences": True}
RUN |= {"layers_num": 1, "learning_rate": 3e-3, "dropout": 0}
GPU = torch.device("cuda", 0)


def changed(owner, name, change):
    """Plants a fault in the result of a function."""

    def plant(patch):
        sound = getattr(owner, name)
        patch.setattr(owner, name, lambda *args, **more: change(sound(*args, **more)))

    return plant


def raising(_):
    raise RuntimeError("no kernel image is available")


def stale_replays(patch):
    def compiled(function, graphs):
        batches = []
        return lambda batch, *more: (
            batches.append(batch) or function(batches[0 if graphs else -1], *more)
        )

    patch.setattr(passes, "compiled", compiled)


def compiled_optimizer(patch):
    sound = bert_adam.fused_adamw

    def update(group, found_inf):
        sound(group, None if torch.compiler.is_compiling() else found_inf)

    patch.setattr(bert_adam, "fused_adamw", update)


def misplaced_cast(patch):
    def refresh(modules):
        half_weights.refresh(modules)
        for each in modules:
            each.copies[2].copy_(each.copies[3])

    patch.setattr(fast_layers, "refresh", refresh)


FLASH, CHUNK = attention.FlashAttention, vocabulary_loss._Chunk
# Each fault, the route that a run starts on, and the first route without the fault.
FAULTS = {
    "replay": (stale_replays, GRAPH, COMPILED),
    "compiled loss": (changed(compilable_loss, "_logit_gradient", lambda x: x / 2), GRAPH, EAGER),
    "compiled optimizer": (compiled_optimizer, GRAPH, EAGER),
    "flash result": (changed(FLASH, "__call__", lambda x: x.roll(1, 0)), EAGER, PORTABLE),
    "flash error": (changed(FLASH, "__call__", raising), EAGER, PORTABLE),
    "joined product": (changed(linear, "joined", lambda x: x.flip(0)), EAGER, PLAIN),
    "half weights": (misplaced_cast, EAGER, PLAIN),
    "fused loss": (changed(CHUNK, "backward", lambda x: x * 1.2), EAGER, PLAIN),
}


def notes(output="model.bin"):
    lines = Path(f"{output}.logs/train.log").read_text().splitlines()
    return [line.partition("running without ")[2] for line in lines if "running without" in line]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_steps_down_and_learns_as_it_should(documents, monkeypatch, fault):
    plant, first, sound = FAULTS[fault]
    train(documents, "cpu.bin", **RUN | {"device": "cpu", "precision": "fp32"})
    torch.compiler.reset()
    plant(monkeypatch)
    train(documents, **RUN, compile="on" if first.compiles else "off")
    left = ROUTES[ROUTES.index(first) : ROUTES.index(sound)]
    assert [note.partition(":")[0] for note in notes()] == [route.feature for route in left]
    assert all(" off by " in note or "no kernel image" in note for note in notes())
    for split in ("train", "valid"):
        assert losses(split=split) == pytest.approx(losses("cpu.bin", split), rel=0.01)
    with pytest.raises(Fault, match=r"off by|no kernel image"):
        checks.optimizers(first, ["bf16"], GPU)
        checks.passes(["lm"], first, "bf16", GPU)


def test_every_compiled_optimizer_follows_the_cpu():
    checks.optimizers(GRAPH, ["bf16", "fp16"], GPU)


def test_check_device_passes_and_with_a_planted_fault_fails(cli, monkeypatch):
    monkeypatch.setattr(FLASH, "__call__", FLASH.__call__)  # This process imports the plugin too.
    words = ["check-device", "--parts", "eager", "--target", "bert"]
    planted = write(
        "planted.py",
        "from uer.kernels.attention import FlashAttention as Flash\n"
        "sound = Flash.__call__\n"
        "Flash.__call__ = lambda *args: sound(*args) * 1.5\n",
    )
    status, report, message = cli(*words, "--plugin", planted)
    verdicts = {
        line[8:]: line[:8].strip() for line in report.splitlines() if line[:2] in ("ok", "FA")
    }
    failed = [name for name, verdict in verdicts.items() if verdict == "FAIL"]
    assert sorted(failed) == ["eager, bf16: bert", "eager, fp16: bert"]
    assert (status, len(verdicts), "2 FAIL, 5 ok" in message) == (1, 7, True)
    assert torch.__version__ in report and torch.cuda.get_device_name() in report


def test_replays_overwrite_nothing_that_a_run_still_needs(documents):
    run = RUN | {"precision": "fp32", "report_steps": 2, "batch_size": 4, "accumulation_steps": 2}
    train(documents, "eager.bin", **run)
    train(documents, **run, compile="on")
    assert notes() == []
    assert losses() == pytest.approx(losses("eager.bin"), abs=1e-4)


def test_a_replay_that_repeats_its_dropout_is_found(documents, monkeypatch):
    def compiled(function, graphs):
        calls = []

        def replay(*args):
            calls.append(1)
            if graphs and len(calls) > 4:  # The proof makes three calls, and warming up the rest.
                torch.manual_seed(0)
            return function(*args)

        return replay

    monkeypatch.setattr(passes, "compiled", compiled)
    train(documents, **RUN | {"dropout": 0.1}, compile="on")
    assert notes() == ["CUDA graphs: every replay drops the same units"]


@pytest.mark.parametrize(("seconds_per_pass", "compiles"), [(0.01, "off"), (100, "on")])
def test_auto_compiles_if_that_pays(documents, monkeypatch, seconds_per_pass, compiles):
    measured, measure = [], routing._seconds_per_pass
    monkeypatch.setattr(passes, "compiled", lambda function, graphs: function)
    monkeypatch.setattr(
        routing,
        "_seconds_per_pass",
        lambda trial: measured.append(measure(trial)) or seconds_per_pass,
    )
    assert train(documents, **RUN).settings["compile"] == compiles
    assert 0 < measured[0] < 10


STATEFUL = """
import random, torch, uer
from uer.targets.mlm import MlmDataLoader, MlmLoss, MlmOptions

class Stateful(MlmLoss):
    def __init__(self, *args):
        super().__init__(*args)
        self.register_buffer("passes", torch.zeros(()))

    def forward(self, hidden, batch):
        self.passes += torch.is_grad_enabled()
        noise = torch.tensor([random.gauss(0, 0.1) for _ in range(32)]).to(batch.tokens.device)
        return super().forward({"mlm": hidden["mlm"] * (1 + self.passes) + noise}, batch)

uer.register_target("stateful", MlmDataLoader, Stateful, options=MlmOptions)
random.seed(0)
"""


def test_a_loss_with_state_and_noise_is_neither_blamed_nor_changed(documents):
    train(documents, plugin=write("stateful.py", STATEFUL), target="stateful", device="cuda")
    assert (notes(), weights()["loss.stateful.passes"]) == ([], 4)
