"""What the benchmarks share: the data folder, the real command, and the report."""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import uer
from uer.commands import pretrain
from uer.commands.flags import checked, read_settings
from uer.commands.run.prepare import DatasetStore, prepare
from uer.commands.run.resolve import resolve
from uer.training.data import RunData
from uer.training.spec import RunSpec

ROOT = Path(__file__).parent.parent
LIKE_THE_PEERS = {"init": "bert"}
"""Random weights, batches of 32 and dropout, whatever the budget, so that both sides work alike."""


def data(relative: str) -> str:
    if "UER_TEST_DATA" not in os.environ:
        sys.exit("Set UER_TEST_DATA to the folder that holds corpora/ and vocab/.")
    return str(Path(os.environ["UER_TEST_DATA"], relative).resolve())


def command(verb: str, **flags: object) -> list[str]:
    words = [sys.executable, str(ROOT / f"{verb}.py")]
    for name, value in flags.items():
        words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return words


def run(verb: str, **flags: object) -> None:
    subprocess.run(command(verb, **flags), check=True, stdout=subprocess.DEVNULL)


def run_data(**flags: object) -> tuple[RunSpec, RunData]:
    """The examples that `pretrain` would get from these flags. They must name datasets."""
    with tempfile.TemporaryDirectory() as folder:
        flags |= {"output_model_path": Path(folder, "model.bin")}
        settings = checked(read_settings(flags), pretrain.sections())
        spec = prepare(*resolve(settings), DatasetStore()).spec
    return spec, RunData.open(spec)


def keywords(model: uer.Model) -> dict:
    """The settings that decided a model's examples, apart from its files."""
    stored = torch.load(model.file.name, mmap=True, weights_only=True)["identity"]
    flags = {name: value for name, value in stored["settings"].items() if name != "framing_version"}
    return flags | {"batch_size": stored["update_size"]}


def metrics(model: Path, split: str) -> list[dict]:
    lines = map(json.loads, Path(f"{model}.logs/metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["split"] == split]


def hardware() -> str:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine()
    return f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def spread(values: list[float], digits: int = 0) -> str:
    median, low, high = statistics.median(values), min(values), max(values)
    return f"{median:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"
