"""What release 0.1.0 wrote must still open, resume, and be reproduced. See `record.py`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import uer
from tests.support import ROOT

STORED = Path(__file__).parent / "0.1.0"
DATASETS, CURVES, RUNS = (
    json.loads((STORED / f"{name}.json").read_text()) for name in ("datasets", "curves", "runs")
)


@pytest.fixture(autouse=True)
def among_the_stored_files(in_scratch_folder):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    Path("examples").symlink_to(ROOT / "examples")


def assert_follows(history, recorded, tolerance=1e-5):
    assert len(history) == len(recorded) > 2
    for line, wanted in zip(history, recorded, strict=True):
        assert {key: line[key] for key in wanted} == pytest.approx(wanted, abs=tolerance, rel=0)


@pytest.mark.parametrize("name", CURVES)
def test_the_loss_curve_holds(name):
    model = uer.pretrain(**CURVES[name]["settings"])
    assert_follows(model.history, CURVES[name]["losses"])


def test_every_built_in_target_and_example_target_has_a_curve():
    files = [*ROOT.glob("uer/targets/*.py"), *ROOT.glob("examples/*.py")]
    registering = {path.stem for path in files if "register_target(" in path.read_text()}
    assert {"mlm", "sop"} <= registering
    assert registering <= CURVES.keys()


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_opens_whole(name):
    flags, examples = DATASETS[name]
    assert uer.inspect(f"{name}.pt", examples=3, **flags).split("\n\n")[1:] == examples


@pytest.mark.parametrize("name", RUNS)
def test_a_model_gives_its_results(name):
    model = uer.load(f"{name}/model.bin", precision="fp32", device="cpu")
    texts, results = ["the river runs to the sea.", "rain"], RUNS[name]["results"]
    np.testing.assert_allclose(model.embed(texts), results["embed"], atol=1e-5)
    if "predict" in results:
        assert model.predict(texts) == results["predict"]
    if "generate" in results:
        assert model.generate(texts, max_new_tokens=5) == results["generate"]


def resumes_as_recorded(name, **flags):
    run = RUNS[name]
    os.remove(f"{name}/model.bin")
    # The examples' source may have been tidied since.
    model = getattr(uer, run["verb"])(**flags, accept_changed_plugin=True)
    assert "at step 3" in Path(f"{name}/model.bin.logs/train.log").read_text()
    later = [line for line in run["losses"] if line["step"] > 3]
    # Half precision rounds differently from one processor to the next.
    assert_follows(model.history, later, 1e-2 if name == "s2s" else 1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_resumes_by_its_command(name):
    resumes_as_recorded(name, **RUNS[name]["flags"])


@pytest.mark.parametrize("name", [name for name in RUNS if name != "stages"])
def test_a_checkpoint_resumes_by_its_path_alone(name):
    """So no later change of a default can strand it."""
    flags = RUNS[name]["flags"]
    kept = ("output_model_path", "plugin", "device", "quiet")
    resumes_as_recorded(name, **{key: flags[key] for key in kept if key in flags})


def test_a_checkpoint_of_an_earlier_stage_resumes():
    for name in ("model.bin", "model.bin-3", "model.bin.stage1"):
        os.remove(f"stages/{name}")
    model = uer.pretrain(**RUNS["stages"]["flags"])
    assert "at step 3" in Path("stages/model.bin.stage1.logs/train.log").read_text()
    assert_follows(model.history, RUNS["stages"]["losses"])


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_not_trained_again(name):
    before = Path(f"{name}/model.bin").read_bytes()
    getattr(uer, RUNS[name]["verb"])(**RUNS[name]["flags"], accept_changed_plugin=True)
    assert Path(f"{name}/model.bin").read_bytes() == before


@pytest.mark.parametrize("folder", ["./models", ROOT / "models"])
def test_a_preset_is_known_by_any_path(folder):
    Path("models").symlink_to(ROOT / "models")
    flags = RUNS["modern"]["flags"] | {"config_path": f"{folder}/recipes/modern_tiny.json"}
    resumes_as_recorded("modern", **flags)
    before = Path("modern/model.bin").read_bytes()
    uer.pretrain(**flags, overwrite=True)
    assert Path("modern/model.bin").read_bytes() == before
