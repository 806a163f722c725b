"""What a command takes over from the run that it finds at its output path."""

import os
import shutil
from pathlib import Path

import pytest

import uer
from tests.support import PLUGIN, SAMPLES, assert_identical, train, write

RUN = {"total_steps": 6, "save_checkpoint_steps": 3, "learning_rate": 2e-3, "mask_rate": 0.3}
HERE = {"output_model_path": "model.bin", "device": "cpu", "quiet": True}


def interrupt():
    """Leaves the checkpoint of step 3, and the finished model as whole.bin."""
    os.rename("model.bin", "whole.bin")
    os.remove("model.bin-6")


def test_a_short_command_resumes_and_the_plan_says_what_it_took():
    shutil.copy(SAMPLES["documents"], "corpus.txt")
    train(None, corpus_path="corpus.txt", valid_corpus_path="corpus.txt", vocab_size=200, **RUN)
    interrupt()
    os.remove("corpus.txt")
    uer.pretrain(**HERE)
    assert_identical("model.bin", "whole.bin")
    assert "--learning_rate 0.002" in Path("model.bin.logs/train.log").read_text()
    assert uer.pretrain(**HERE).file.step == 6


def test_fewer_processes_accumulate_instead(documents):
    train(documents, **RUN, batch_size=4, world_size=2)
    interrupt()
    settings = uer.pretrain(**HERE).settings
    assert (settings["batch_size"], settings["accumulation_steps"]) == (4, 2)


@pytest.mark.parametrize("state", ["unfinished", "finished", "overwriting"])
def test_a_changed_default_strands_no_run(documents, state):
    plugin = write("mine.py", PLUGIN.read_text())
    run = RUN | {"plugin": plugin, "optimizer": "sgd", "accept_changed_plugin": True}
    train(documents, **run)
    interrupt()
    if state == "finished":
        shutil.copy("whole.bin", "model.bin")
    new = 'momentum: float = uer.option(0.5, "")\n    new_option: int = uer.option(3,'
    write(plugin, PLUGIN.read_text().replace("momentum: float = uer.option(0.9,", new))
    assert train(documents, **run, overwrite=state == "overwriting").settings["momentum"] == 0.9
    assert_identical("model.bin", "whole.bin")
    assert train(documents, "new.bin", **run).settings["momentum"] == 0.5


def test_leaving_a_flag_out_of_a_finished_or_overwritten_run_asks_for_another(documents):
    train(documents, **RUN)
    without = RUN | {"mask_rate": None}
    with pytest.raises(uer.UerError, match=r"mask_rate was 0\.3, now 0\.15"):
        train(documents, **without)
    interrupt()
    assert train(documents, **without, overwrite=True).settings["mask_rate"] == 0.15


def test_a_new_run_takes_nothing_from_the_one_that_it_overwrites(documents):
    train(documents, **RUN)
    interrupt()
    with pytest.raises(uer.UerError, match="seed was 7, now 1"):
        train(documents, **RUN, seed=1)
    settings = train(documents, seed=1, overwrite=True).settings
    assert (settings["learning_rate"], settings["mask_rate"]) == (5e-3, 0.15)


def test_new_defaults_of_the_dataset_ask_for_another_run():
    for rate in (None, 0.4):
        uer.preprocess(corpus_path=SAMPLES["documents"], mask_rate=rate)
        assert train("dataset.pt", overwrite=True).settings["mask_rate"] == (rate or 0.15)
