"""The checks, on tiny models and bundled samples. Each works in the current folder."""

import itertools
import shutil
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uer.commands.check_device.jobs import Fault
from uer.commands.check_target.bench import BATCH_SIZE, Bench, sample_dataset
from uer.commands.pretrain import pretrain
from uer.data.batch import collate
from uer.data.dataset import Dataset
from uer.data.shapes import Shapes
from uer.inference.model import Model, load
from uer.model.architecture import Architecture
from uer.nn.initialisation import InitOptions
from uer.optim.optimization import Optimization
from uer.registry import OPTIMIZERS
from uer.resources import sample_corpus
from uer.settings import Settings
from uer.training.proof import Trial, optimizer_disagreement
from uer.training.routes import Route
from uer.training.routing import STEPPING_DOWN, fastest_route

# Heads of 64 units, so that the kernels are those of real models.
TINY = {"hidden_size": 128, "layers_num": 2, "heads_num": 2, "dropout": 0.0, "seq_length": 32}
VARIANTS: dict[str, dict[str, Any]] = {
    "modern": {
        "target": ["mlm"], "position_embedding": "rotary", "local_window": 4,
        "feed_forward": "gated", "layernorm_positioning": "pre", "remove_transformer_bias": True,
    },
    "relative": {"target": ["mlm"], "position_embedding": "relative_learned"},
    "prefix": {"target": ["cls"], "mask": "causal_with_prefix", "pooling": "last"},
    "causal cls": {"target": ["cls"], "mask": "causal"},
    "gatedcnn": {"target": ["lm"], "encoder": "gatedcnn"},
    "dropout": {"target": ["mlm"], "dropout": 0.1},
    "recomputed": {"target": ["lm"], "activation_checkpointing": True, "dropout": 0.1},
}  # fmt: skip
RUN = TINY | {"total_steps": 6, "batch_size": 8, "report_steps": 1, "learning_rate": 1e-3}
RUN_TOLERANCE = 2e-3


def passes(cases: Sequence[str], route: Route, precision: str, device: torch.device) -> None:
    """Each case is a target's name, or one of VARIANTS."""
    faults = ((case, _fault(case, route, precision, device)) for case in cases)
    if found := [f"{case}: {fault}" for case, fault in faults if fault]:
        raise Fault("\n".join(found))


def _fault(case: str, route: Route, precision: str, device: torch.device) -> str | None:
    values = TINY | VARIANTS.get(case, {"target": [case]})
    architecture, folder = Architecture(Settings(values)), tempfile.mkdtemp(dir=".")
    dataset = Dataset.open(sample_dataset(architecture, {}, folder))
    bench = Bench(architecture, InitOptions(), dataset, Path(folder), [])
    network, source = bench.network().to(device).train(), bench.source()
    trial = Trial(
        network,
        precision,
        lambda number: bench.draw(source, number * BATCH_SIZE, BATCH_SIZE),
        recompute=bool(values.get("activation_checkpointing")),
        examples_interact=architecture.objective.examples_interact,
    )
    if architecture.takes_fixed_shapes:
        trial.shapes = Shapes([collate(trial.micro_batch(number)) for number in range(8)])
        del trial.shapes.usual[:-1]
    route = fastest_route(trial) if route.replays else route
    try:
        return trial.fault(trial.new_pass(route))
    except Exception:
        return traceback.format_exc().strip()


def optimizers(route: Route, precisions: Sequence[str], device: torch.device) -> None:
    for name, precision in zip(OPTIMIZERS.built_in(), itertools.cycle(precisions)):
        optimization = Optimization(Settings({"optimizer": name}))
        if fault := optimizer_disagreement(optimization, device, precision, route):
            raise Fault(f"{name} in {precision}: {fault}")


def resuming(device: torch.device) -> None:
    """A run follows the CPU's losses and resumes, and its model gives the CPU's results."""
    wanted = _losses(_train("cpu", device="cpu"))
    _require_same("the run", _losses(_train("whole", device=device.type)), wanted)
    Path("resumed").mkdir()
    shutil.copy("whole/model.bin-3", "resumed")
    _require_same("the resumed run", _losses(_train("resumed", device=device.type)), wanted[3:])
    texts = ["the river", "a longer text than the first"]
    here, there = (
        load("whole/model.bin", device=d, precision="fp32") for d in (device.type, "cpu")
    )
    if not np.allclose(here.embed(texts), there.embed(texts), atol=1e-3):
        raise Fault("a model's vectors differ from those on the CPU")
    if here.generate(texts, max_new_tokens=8) != there.generate(texts, max_new_tokens=8):
        raise Fault("a model's text differs from that on the CPU")


def processes(device: torch.device, compile: str) -> None:
    """Two processes that accumulate give the losses of one."""
    wanted = _losses(_train("one", device="cpu"))
    split = {"world_size": 2, "accumulation_steps": 2, "batch_size": 2, "compile": compile}
    _require_same("two processes", _losses(_train("two", device=device.type, **split)), wanted)


def _train(folder: str, **settings: Any) -> Model:
    fixed = {"target": "lm", "full_sentences": True, "precision": "fp32", "world_size": 1}
    model = pretrain(
        **RUN | fixed | settings,
        corpus_path=sample_corpus("documents"),
        output_model_path=f"{folder}/model.bin",
        save_checkpoint_steps=3,
        quiet=True,
    )
    log = Path(folder, "model.bin.logs/train.log").read_text().splitlines()
    if stepped_down := [line for line in log if STEPPING_DOWN in line]:
        raise Fault("\n".join(stepped_down))
    assert model
    return model


def _losses(model: Model) -> list[float]:
    return [line["loss"] for line in model.history if line["split"] == "train"]


def _require_same(what: str, found: list[float], wanted: list[float]) -> None:
    if len(found) != len(wanted) or not np.allclose(found, wanted, RUN_TOLERANCE, 0):
        raise Fault(f"{what} gave the losses {np.round(found, 3)}, not {np.round(wanted, 3)}")
