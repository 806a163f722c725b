import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

import uer
from tests.support import (
    PLUGIN,
    TINY,
    assert_identical,
    losses,
    metrics,
    script,
    start,
    train,
    wait_until,
    weights,
    write,
)

KILLS = int(os.environ.get("UER_TEST_KILLS", 3))
FAULTY = {"plugin": PLUGIN, "target": "faulty", "total_steps": 10, "save_checkpoint_steps": 2}


def checkpoints(output="model.bin"):
    return sorted(int(p.name.split("-")[1]) for p in Path().glob(f"{output}-*[0-9]"))


def rewind(step, source="whole.bin"):
    """The files of a run that was killed just before it finished, and lost later checkpoints."""
    shutil.copy(f"{source}-{step}", f"model.bin-{step}")
    shutil.copytree(f"{source}.logs", "model.bin.logs")


def is_saving():
    return any(Path().glob(".model.bin*.partial"))


def freeze_inside_a_save(process):
    """A save can end between seeing it and the signal, so look again while all stand still."""
    while True:
        while not is_saving():
            assert process.poll() is None
        os.killpg(process.pid, signal.SIGSTOP)
        time.sleep(0.1)
        if is_saving():
            return
        os.killpg(process.pid, signal.SIGCONT)


@pytest.mark.parametrize("world_size", [1, 2])
def test_sigkill_at_random_moments_changes_no_bit(documents, world_size):
    """Set UER_TEST_KILLS=20 for the long form. Every other kill strikes during a save."""
    run = TINY | {"dataset_path": documents, "world_size": world_size, "batch_size": 8}
    run |= {"total_steps": 90 + 20 * KILLS, "save_checkpoint_steps": 3, "keep_checkpoints": 2}
    run |= {"valid_fraction": 0.2, "report_steps": 2, "learning_rate": 1e-3}
    uer.pretrain(**run, output_model_path="whole.bin", quiet=True)
    rng, in_saves = random.Random(0), 0
    for kill in range(KILLS):
        before = checkpoints()[-1:]
        process = start(script("pretrain", **run, output_model_path="model.bin"))
        wait_until(lambda before=before: checkpoints()[-1:] > before)
        if kill % 2:
            time.sleep(rng.uniform(0, 0.05))
        else:
            freeze_inside_a_save(process)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        in_saves += is_saving()
    assert in_saves >= KILLS / 2
    uer.pretrain(**run, output_model_path="model.bin", quiet=True)
    assert_identical("model.bin", "whole.bin")
    assert_identical("model.bin-best", "whole.bin-best")
    assert (losses(), losses(split="valid")) == (losses("whole.bin"), losses("whole.bin", "valid"))
    assert (len(checkpoints()), list(Path().glob(".*.partial"))) == (2, [])


@pytest.mark.parametrize(
    "typed",
    [
        {"optimizer": "adamw", "precision": "fp16", "scheduler": "cosine"},
        {
            "optimizer": "lamb",
            "target": "mlm",
            "packing": True,
            "min_words": 3,
            "whole_word_masking": True,
        },
        {"optimizer": "sgd", "plugin": PLUGIN, "target": "lm", "encoder": "lstm"},
        {
            "plugin": PLUGIN.parent.parent / "examples/data2vec.py",
            "target": "data2vec",
            "teacher_decay": 0.5,
        },
    ],
    ids=lambda typed: typed.get("optimizer", "teacher"),
)
def test_other_set_ups_and_mixtures_resume_exactly(documents, typed):
    uer.preprocess([["the sea is cold", "rain falls on it"]] * 3, tokenizer_from=documents)
    run = {"total_steps": 12, "save_checkpoint_steps": 5, "dataset_weights": [2, 1]} | typed
    train([documents, "dataset.pt"], "whole.bin", **run)
    rewind(5)
    train([documents, "dataset.pt"], **run)
    assert "at step 5" in Path("model.bin.logs/train.log").read_text()
    assert_identical("model.bin", "whole.bin")


def test_a_sharded_checkpoint_resumes_on_one_process_and_back(documents):
    run = {"dropout": 0, "total_steps": 9, "save_checkpoint_steps": 3, "learning_rate": 3e-3}
    sharded = run | {"batch_size": 4, "world_size": 2, "sharding": "optimizer"}
    train(documents, "whole.bin", **sharded)
    rewind(3)
    train(documents, **run, batch_size=2, accumulation_steps=4)
    assert losses() == pytest.approx(losses("whole.bin"), abs=1e-4)
    for name in ("model.bin", "model.bin-9"):
        os.remove(name)
    train(documents, **sharded)
    assert losses() == pytest.approx(losses("whole.bin"), abs=1e-4)


def test_a_finished_run_exits_at_once_and_another_run_is_refused(documents, samples, capsys):
    train(documents)
    stamp = Path("model.bin").stat().st_mtime_ns
    train(documents, quiet=False, report_steps=2)
    assert "already finished" in capsys.readouterr().out
    for change, message in [
        ({"seed": 1}, "seed was 7, now 1"),
        ({"batch_size": 4}, "was 8, now 4"),
        ({"valid_fraction": 0}, "was None, now 0"),
        ({"dropout": 0.2}, "dropout was 0.0, now 0.2"),
    ]:
        with pytest.raises(uer.UerError, match=f"{message}.*--overwrite"):
            train(documents, **change)
    uer.preprocess([["a b", "c"], ["d", "e"]])
    with pytest.raises(uer.UerError, match="the training data differs"):
        train("dataset.pt")
    with pytest.raises(uer.UerError, match="would replace"):
        train(documents, pretrained_model_path="model.bin", overwrite=True)
    assert Path("model.bin").stat().st_mtime_ns == stamp
    assert train(documents, total_steps=2, overwrite=True).file.step == len(losses()) == 2


def test_a_file_that_is_no_model_is_never_replaced(documents):
    torch.save({"x": torch.ones(1)}, "other.pt", pickle_protocol=4)
    for name, content in (
        ("a.txt", b"mine"),
        ("a.zip", b"PK\x03\x04"),
        ("b.pt", Path("other.pt").read_bytes()),
    ):
        with pytest.raises(uer.UerError, match="not even --overwrite"):
            train(documents, write(name, content), overwrite=True)
        assert Path(name).read_bytes() == content


def test_a_changed_plugin_needs_its_flag(documents):
    plugin = write("mine.py", PLUGIN.read_text())
    run = FAULTY | {"plugin": plugin}
    train(documents, "whole.bin", **run)
    rewind(4)
    write(plugin, PLUGIN.read_text() + "# edited\n")
    with pytest.raises(uer.UerError, match="--accept_changed_plugin"):
        train(documents, **run)
    train(documents, **run, accept_changed_plugin=True)
    assert_identical("model.bin", "whole.bin")


def test_what_is_kept(documents):
    write("model.bin-2.txt", "not ours")
    train(documents, "model.bin2", save_checkpoint_steps=1)
    train(
        documents,
        total_steps=9,
        save_checkpoint_steps=2,
        keep_checkpoints=2,
        valid_fraction=0.2,
        learning_rate=1.0,
        eval_steps=1,
    )
    assert (checkpoints(), checkpoints("model.bin2")) == ([6, 8], [1, 2, 3, 4])
    assert Path("model.bin-2.txt").exists()
    assert uer.load("model.bin-best").metrics["loss"] == min(losses(split="valid")[1:])
    train(documents, "timed.bin", total_steps=9, save_checkpoint_steps=3, save_checkpoint_minutes=0)
    assert checkpoints("timed.bin") == [3, 6, 7, 8, 9]


@pytest.mark.parametrize("damage", ["truncated", "empty", "flipped"])
def test_a_damaged_newest_checkpoint_is_passed_over(documents, damage):
    run = {"total_steps": 8, "save_checkpoint_steps": 3}
    train(documents, "whole.bin", **run)
    rewind(3)
    data = Path("whole.bin-6").read_bytes()
    middle = len(data) // 2
    flipped = (
        data[:middle]
        + bytes(255 - byte for byte in data[middle : middle + 300])
        + data[middle + 300 :]
    )
    write("model.bin-6", {"truncated": data[:middle], "empty": b"", "flipped": flipped}[damage])
    train(documents, **run)
    assert "model.bin-6 is damaged" in Path("model.bin.logs/train.log").read_text()
    assert_identical("model.bin", "whole.bin")


@pytest.mark.parametrize("world_size", [1, 2])
def test_a_disk_that_fills_during_a_save(documents, world_size):
    run = TINY | {
        "dataset_path": documents,
        "total_steps": 8,
        "save_checkpoint_steps": 3,
        "world_size": world_size,
    }
    uer.pretrain(**run, output_model_path="whole.bin", quiet=True)
    rewind(3)
    room = Path("model.bin-3").stat().st_size // 2

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    process = start(
        script("pretrain", **run, output_model_path="model.bin", keep_checkpoints=1),
        preexec_fn=limit_files,
    )
    errors = process.communicate(timeout=90)[1]
    assert (process.returncode, errors.count("\n")) == (1, 1)
    assert "Cannot write model.bin-6: File too large" in errors
    assert (checkpoints(), list(Path().glob(".*.partial"))) == ([3], [])
    assert_identical("model.bin-3", "whole.bin-3")


def test_an_unwritable_output_fails_before_training(documents):
    write("file", "")
    for output in ("file/model.bin", "/proc/model.bin", "."):
        with pytest.raises(uer.UerError, match="Cannot write"):
            train(documents, output)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_finishes_the_update_and_saves(documents, monkeypatch, name):
    train(documents, "whole.bin", **FAULTY)
    with (
        monkeypatch.context() as patch,
        pytest.raises(uer.Interrupted, match="step 5, with 5 steps saved"),
    ):
        patch.setenv("FAULT", f"{name} 0.4 0.4 0")
        train(documents, **FAULTY)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    train(documents, **FAULTY)
    assert_identical("model.bin", "whole.bin")


@pytest.mark.parametrize("world_size", [1, 2])
def test_a_non_finite_update_is_skipped_on_all_ranks(documents, monkeypatch, world_size):
    monkeypatch.setenv("FAULT", f"nan 0.4 0.4 {world_size - 1}")
    train(documents, **FAULTY | {"save_checkpoint_steps": 1, "world_size": world_size})
    assert [line["skipped"] for line in metrics()] == [0] * 4 + [1] * 6
    assert [loss is None for loss in losses()] == [step == 5 for step in range(1, 11)]
    assert 5 not in checkpoints()
    assert all(torch.isfinite(tensor).all() for tensor in weights().values())


def test_a_save_that_meets_a_skipped_update_waits_for_the_next(documents, monkeypatch):
    monkeypatch.setenv("FAULT", "nan 0.3 0.3 0")
    train(documents, **FAULTY | {"save_checkpoint_steps": 4})
    assert checkpoints() == [5, 8]


def test_a_streak_of_failures_stops_the_run_and_keeps_the_last_good_checkpoint(
    documents, monkeypatch
):
    monkeypatch.setenv("FAULT", "nan 0.1 1 0")
    with pytest.raises(uer.RunError, match=r"last 20 updates.*step 4 is intact"):
        train(documents, **FAULTY | {"total_steps": 50, "keep_checkpoints": 1})
    assert (checkpoints(), Path("model.bin").exists()) == ([4], False)


def test_fp16_lowers_its_loss_scale_until_updates_pass(documents, monkeypatch):
    monkeypatch.setattr("uer.optim.loss_scaling.FIRST_LOSS_SCALE", 2.0**24)
    train(documents, precision="fp16", total_steps=16)
    train(documents, "fp32.bin", total_steps=16, learning_rate=0)
    skipped = metrics()[-1]["skipped"]
    assert 0 < skipped < 14
    assert metrics()[-1]["loss_scale"] == 2.0 ** (24 - skipped)
    first = next(line for line in metrics() if line["grad_norm"])
    assert first["grad_norm"] == pytest.approx(
        metrics("fp32.bin")[first["step"] - 1]["grad_norm"], rel=0.02
    )


def test_running_out_of_memory_names_the_flags(documents, monkeypatch):
    monkeypatch.setenv("FAULT", "memory 0 1 0")
    with pytest.raises(
        uer.RunError, match=r"Out of memory.*--batch_size.*--activation_checkpointing"
    ):
        train(documents, **FAULTY)
