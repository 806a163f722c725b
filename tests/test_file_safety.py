"""No command loses a file that is not its own, and no damaged file passes for a sound one."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uer
from tests.support import (
    PLUGIN,
    SAMPLES,
    TINY,
    flags,
    metrics,
    script,
    start,
    train,
    wait_until,
    write,
)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_overwrite_deletes_only_the_earlier_run_at_this_path(documents, capsys):
    for name in ("bert-1", "bert-2"):
        train(documents, f"runs/{name}", save_checkpoint_steps=2)
    write("runs/bert-2024", "notes"), write("runs/bert-03", "notes")
    others = files()
    train(documents, "runs/bert", save_checkpoint_steps=2, valid_fraction=0.2)
    assert Path("runs/bert-3").is_file()  # The checkpoint of step 2, whose name was taken.
    train(documents, "runs/bert", seed=1, overwrite=True, quiet=False)
    deleted = [
        line.split()[1] for line in capsys.readouterr().out.splitlines() if "deleted" in line
    ]
    assert deleted == ["runs/bert", "runs/bert-4", "runs/bert-3", "runs/bert-best"]
    assert others.items() <= files().items()


@pytest.mark.parametrize("name", ["model.bin", "model.bin-best", "model.bin.dataset.pt"])
def test_overwrite_replaces_no_file_of_another_kind(documents, name):
    for content in (b"notes", Path(documents).read_bytes()):
        write(name, content)
        with pytest.raises(uer.UerError, match=f"{name}.*Choose another --output_model_path"):
            train(None, corpus_path=SAMPLES["documents"], overwrite=True)
        assert files() == {Path(name): content}


def test_another_runs_files_are_not_taken_for_this_ones(documents):
    train(documents, "a-best"), train(documents, "b", save_checkpoint_steps=2)
    before = files()
    for output in ("a", "b-2"):
        with pytest.raises(uer.UerError, match="not written by a run at this output path"):
            train(documents, output, seed=1, overwrite=True)
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        "pretrain --corpus_path c.txt --output_model_path c.txt --overwrite",
        "pretrain --corpus_path link.txt --output_model_path ./c.txt --overwrite",
        "pretrain --dataset_path d.pt --output_model_path d.pt --overwrite",
        "pretrain --pretrained_model_path m.bin --output_model_path m.bin --overwrite",
        "finetune --train_path c.txt --config_path bert/tiny --output_model_path c.txt --overwrite",
        "preprocess --corpus_path c.txt --tokenizer_from d.pt --dataset_path d.pt",
        "vocab --corpus_path c.txt --output_path c.txt --overwrite",
        "vocab --corpus_path *.txt --output_path c.txt --overwrite",
        "vocab --corpus_path in --output_path in/a.txt --overwrite",
        "vocab --corpus_path c.txt --output_path m.bin --overwrite",
        "embed a --load_model_path m.bin --prediction_path d.pt --overwrite",
        "embed a --load_model_path m.bin --prediction_path m.bin --overwrite",
        "embed a --load_model_path m.bin --prediction_path c.txt",
        "embed --load_model_path m.bin --test_path link.txt --prediction_path c.txt --overwrite",
        "embed --load_model_path m.bin --test_path in --prediction_path in/a.txt --overwrite",
        "embed --load_model_path m.bin --test_path in --prediction_path in/new.npy",
        "compare m.bin --plot_path paper.pdf",
    ],
)
def test_no_command_replaces_an_input_or_anothers_file(documents, cli, line):
    train(shutil.copy(documents, "d.pt"), "m.bin")
    for name in ("c.txt", "in/a.txt", "paper.pdf"):
        write(name, SAMPLES["documents"].read_text())
    os.symlink("c.txt", "link.txt")
    before = files()
    status, _, errors = cli(*line.split())
    assert (status, "Choose another" in errors) == (2, True)
    assert files() == before


def test_the_file_on_standard_input_is_an_input(documents):
    train(documents)
    words = flags(load_model_path="model.bin", prediction_path=write("t.txt", "the sea\n"))
    with open("t.txt") as texts:
        done = subprocess.run(
            [sys.executable, "-m", "uer", "embed", *words, "--overwrite"],
            stdin=texts,
            capture_output=True,
        )
    assert (done.returncode, Path("t.txt").read_text()) == (2, "the sea\n")


def test_an_earlier_output_is_replaced_until_it_is_edited(documents, cli):
    train(documents)
    words = [
        "fill-mask",
        "a [MASK]",
        "--load_model_path",
        "model.bin",
        "--prediction_path",
        "o.txt",
    ]
    assert cli(*words)[0] == 0
    if not os.listxattr("o.txt"):
        pytest.skip("this file system has no extended attributes")
    assert cli(*words)[0] == 0
    with open("o.txt", "a") as file:
        file.write("my notes")
    assert "--overwrite" in cli(*words)[2]
    assert cli(*words, "--overwrite")[0] == 0


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [({"best_metric": "acuracy"}, "none 0 0 0"), ({"seed": 1}, "memory 0 1 0")],
)
def test_nothing_is_deleted_before_the_first_update_has_passed(
    documents, monkeypatch, mistake, fault
):
    run = {"plugin": PLUGIN, "target": "faulty", "valid_fraction": 0.2, "save_checkpoint_steps": 2}
    train(documents, **run)
    before = files()
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(uer.UerError, match=r"acuracy is not reported|Out of memory"):
        train(documents, **run | mistake, overwrite=True)
    assert files() == before


def test_links_pipes_and_devices_are_written_through(documents, cli):
    os.mkdir("disk")
    for name in ("model.bin", "d.pt", "v.npy"):
        os.symlink(f"disk/{name}", name)
    uer.preprocess(corpus_path=SAMPLES["documents"], dataset_path="d.pt")
    for seed in (1, 2):
        train("d.pt", seed=seed, overwrite=True, final_model="best", valid_fraction=0.2)
    embed = ["embed", "the sea", "--load_model_path", "disk/model.bin", "--prediction_path"]
    os.mkfifo("pipe")
    reader = threading.Thread(target=lambda: write("piped.npy", Path("pipe").read_bytes()))
    reader.start()
    assert [cli(*embed, path)[0] for path in ("v.npy", "pipe", os.devnull)] == [0, 0, 0]
    reader.join()
    assert all(Path(name).is_symlink() for name in ("model.bin", "d.pt", "v.npy"))
    assert Path("pipe").is_fifo() and Path(os.devnull).is_char_device()
    assert np.array_equal(np.load("piped.npy"), np.load("disk/v.npy"))
    assert uer.load("disk/model.bin").settings["seed"] == 2


def with_flipped_bit(source, name, at, bit=6):
    content = bytearray(Path(source).read_bytes())
    content[at] ^= 1 << bit
    return write(name, bytes(content))


def middles(path):
    """An offset inside each tensor of a file."""
    content = Path(path).read_bytes()
    with zipfile.ZipFile(path) as archive:
        parts = [p for p in archive.infolist() if "/data/" in p.filename]
        return [content.index(archive.read(p), p.header_offset) + p.file_size // 2 for p in parts]


@pytest.fixture(scope="module")
def model_path(samples, tmp_path_factory):
    return train(samples["documents"], tmp_path_factory.mktemp("run") / "model.bin").file.name


@given(share=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_a_flipped_bit_in_a_model_is_refused_or_changes_nothing(model_path, share, bit):
    """Padding and the archive's time stamps mean nothing, and have no checksum."""
    path = with_flipped_bit(
        model_path, "flipped.bin", int(share * os.path.getsize(model_path)), bit
    )
    try:
        found = uer.load(path).file
    except uer.UerError:
        return
    wanted = uer.load(model_path).file
    assert found.settings == wanted.settings
    assert all(found.weights[name].equal(weight) for name, weight in wanted.weights.items())


def test_a_damaged_model_is_called_damaged(model_path, documents):
    path = with_flipped_bit(model_path, "flipped.bin", middles(model_path)[0])
    for use in (
        uer.load,
        uer.export,
        uer.inspect,
        lambda p: train(documents, pretrained_model_path=p),
    ):
        with pytest.raises(uer.UerError, match=r"flipped\.bin is damaged"):
            use(path)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("tensor", range(4))
def test_a_damaged_dataset_is_called_damaged(model_path, documents, monkeypatch, tensor, is_large):
    if is_large:
        monkeypatch.setattr("uer.data.dataset.LARGEST_VERIFIED_AT_ONCE", 0)
    path = with_flipped_bit(documents, "flipped.pt", middles(documents)[tensor])
    for use in (uer.inspect, train, lambda path: uer.evaluate(model_path, path)):
        with pytest.raises(uer.UerError, match=r"flipped\.pt is damaged"):
            use(path)
    assert not Path("model.bin").exists()


@pytest.mark.parametrize("how", ["emptied", "other content"])
def test_a_dataset_that_is_overwritten_during_a_run(documents, how):
    shutil.copy(documents, "d.pt")
    other = uer.preprocess(SAMPLES["documents"].read_text().splitlines() * 3).name
    run = TINY | {"total_steps": 10**6, "report_steps": 1, "output_model_path": "model.bin"}
    process = start(script("pretrain", **run, dataset_path="d.pt"))
    try:
        wait_until(metrics)
        os.utime("d.pt")  # That alone is harmless.
        count = len(metrics())
        wait_until(lambda: len(metrics()) > count + 2)
        with open("d.pt", "wb" if how == "emptied" else "r+b") as file:
            file.write(b"" if how == "emptied" else Path(other).read_bytes())
        errors = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert (process.returncode, "overwritten during the run" in errors) == (1, True)


def test_reading_a_mapped_file_that_shrank_leaves_a_message():
    code = """
import numpy as np
from uer.storage.watching import explaining_bus_errors
mapped = np.memmap("d.pt", mode="r")
open("d.pt", "w").close()
with explaining_bus_errors(["d.pt"]):
    mapped.sum()
"""
    write("d.pt", bytes(10**5))
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Was d.pt overwritten" in done.stderr) == (1, True)


SIGNALLING = """
import os, uer
from uer.targets.mlm import MlmDataLoader, MlmLoss

class Loader(MlmDataLoader):
    def check(self):
        if self.seq_length == 32 and os.path.exists("model.bin.stage1") and "SIGNAL" in os.environ:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))

uer.register_target("signalling", Loader, MlmLoss)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_between_two_stages_asks_for_a_requeue(documents, cli, monkeypatch, number):
    write("c.json", '{"target": "signalling", "stages": [{"seq_length": 16}, {"seq_length": 32}]}')
    run = {"config_path": "c.json", "plugin": write("p.py", SIGNALLING), "dataset_path": documents}
    words = flags(**run, hidden_size=8, layers_num=1, total_steps=2, output_model_path="model.bin")
    with monkeypatch.context() as patch:
        patch.setenv("SIGNAL", str(int(number)))
        assert cli("pretrain", *words)[0] == 75
    assert (Path("model.bin").exists(), cli("pretrain", *words)[0]) == (False, 0)
