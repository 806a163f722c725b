"""Release 0.1.0 ran `COMMAND` on `0.1.0-corpus/corpus.txt`, and left the files beside it."""

import os
import shutil
from pathlib import Path

import pytest
import torch

import uer
from uer.data.dataset import Dataset

COMMAND = {
    "corpus_path": "corpus.txt", "output_model_path": "model.bin", "tokenizer": "bpe",
    "target": "lm", "full_sentences": True, "hidden_size": 8, "heads_num": 2, "layers_num": 1,
    "seq_length": 24, "max_seq_length": 24, "dropout": 0, "batch_size": 2, "total_steps": 4,
    "save_checkpoint_steps": 2, "precision": "fp32", "device": "cpu", "quiet": True,
}  # fmt: skip
CACHED = Path("model.bin.dataset.pt")


@pytest.fixture(autouse=True)
def among_the_stored_files(in_scratch_folder):
    shutil.copytree(Path(__file__).parent / "0.1.0-corpus", ".", dirs_exist_ok=True)
    os.utime("corpus.txt", (10**9, 10**9))


def first_document():
    dataset = Dataset.open(CACHED)
    return dataset.schema.tokenizer.decode(dataset.ids(dataset.document(0)))


@pytest.mark.parametrize("is_signed", [True, False])
def test_the_run_resumes_on_the_dataset_that_it_began_with(is_signed):
    if not is_signed:  # As under a tokenizer from a folder or the hub.
        torch.save(torch.load(CACHED, weights_only=True) | {"signature": None}, CACHED)
    uer.pretrain(**COMMAND)
    log = Path("model.bin.logs/train.log").read_text()
    assert "at step 2" in log
    assert "without line breaks" in log
    assert first_document() == "We came in.It rained."


def test_the_run_does_not_resume_on_a_changed_corpus():
    Path("corpus.txt").write_text("We came in.\n  It snowed.\n")
    with pytest.raises(uer.UerError, match="the training data differs"):
        uer.pretrain(**COMMAND)


@pytest.mark.parametrize("replaces", [False, True])
def test_a_new_run_makes_the_dataset_again(replaces):
    if not replaces:
        os.remove("model.bin-2")
    uer.pretrain(**COMMAND, seed=1, overwrite=replaces)
    assert first_document() == "We came in.\n  It rained."


def test_a_dataset_is_made_again_only_if_its_settings_change():
    uer.pretrain(**COMMAND, seed=1, overwrite=True)
    made = CACHED.stat().st_mtime_ns
    uer.pretrain(**COMMAND, seed=2, overwrite=True)
    assert CACHED.stat().st_mtime_ns == made
    uer.pretrain(**COMMAND, seed=2, overwrite=True, document_separator="in.")
    assert first_document() == "We came"
