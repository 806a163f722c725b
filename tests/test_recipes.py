import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import uer
from tests.support import PLUGIN, SAMPLES, assert_identical, losses, weights, write
from uer.resources import presets, read_config

SHRUNK = {
    "hidden_size": 32,
    "layers_num": 1,
    "feedforward_size": 32,
    "vocab_size": 300,
    "batch_size": 4,
    "accumulation_steps": 1,
}
SHRUNK |= {"total_steps": 12, "precision": "fp32", "learning_rate": 3e-3, "quiet": True}


@pytest.fixture
def corpus():
    """With lines for each of AlephBERT's three lengths."""
    lines = [line for line in SAMPLES["documents"].read_text().splitlines() if line]
    longer = [" ".join(lines[at : at + n]) for n in (4, 12) for at in range(0, 48, 4)]
    return write("corpus.txt", SAMPLES["documents"].read_text() + "\n" + "\n\n".join(longer))


@pytest.mark.parametrize("name", [name for name in presets() if name.startswith("recipes/")])
def test_each_recipe_learns_when_shrunk(corpus, name):
    heads = {"heads_num": 2, "key_value_heads_num": 2} if "llama" in name else {}
    data = {"corpus_path": corpus, "valid_corpus_path": corpus}
    uer.pretrain(config_path=name, **data, eval_steps=12, **SHRUNK | heads)
    stages = list(Path("out").glob("*.logs"))
    assert len(stages) == len(read_config(name).get("stages", [{}]))
    for logs in stages:
        first, last = losses(str(logs).removesuffix(".logs"), "valid")
        assert last < first
        assert "do not apply" not in (logs / "train.log").read_text()


@pytest.mark.parametrize(
    ("name", "family"),
    [("recipes/llama_tiny", "qwen3"), ("gpt2/mini", "gpt2"), ("bert/mini", "bert")],
)
def test_a_fast_start_exports_as_a_plain_model(corpus, name, family):
    model = uer.pretrain(config_path=name, corpus_path=corpus, **SHRUNK)
    model.export("exported")
    theirs = transformers.AutoModel.from_pretrained("exported").eval()
    assert theirs.config.model_type == family
    tokens = np.arange(5, 25)
    ours = uer.load("out/model.bin", precision="fp32").encoder(uer.collate([uer.Example(tokens)]))
    wanted = theirs(torch.from_numpy(tokens)[None]).last_hidden_state[0]
    torch.testing.assert_close(ours, wanted, atol=1e-4, rtol=1e-4)


def test_stages_keep_the_head_and_resume_in_any_stage(corpus):
    run = SHRUNK | {
        "config_path": "recipes/mixed_bert",
        "corpus_path": corpus,
        "save_checkpoint_steps": 5,
    }
    uer.pretrain(**run, output_model_path="whole.bin")
    assert "4 new (loss.nsp.head), 0 unused" in Path("whole.bin.logs/train.log").read_text()
    assert "loss.nsp.head.output.bias" not in weights("whole.bin.stage1")
    for earlier in (["whole.bin.stage1-5"], ["whole.bin.stage1", "whole.bin-5"]):
        folder = f"from{len(earlier)}"
        for name in earlier:
            write(f"{folder}/{name}", Path(name).read_bytes())
        uer.pretrain(**run, output_model_path=f"{folder}/whole.bin")
        assert "at step 5" in Path(f"{folder}/{earlier[-1][:-2]}.logs/train.log").read_text()
        assert_identical(f"{folder}/whole.bin", "whole.bin")


def test_a_finished_recipe_needs_no_earlier_stage_and_a_late_signal_is_kept(corpus, monkeypatch):
    write("c.json", '{"target": "faulty", "stages": [{"seq_length": 16}, {"seq_length": 32}]}')
    run = SHRUNK | {"config_path": "c.json", "corpus_path": corpus, "plugin": PLUGIN}
    with monkeypatch.context() as patch, pytest.raises(uer.Interrupted, match="after stage 1"):
        patch.setenv("FAULT", "SIGTERM 0.9 1 0")
        uer.pretrain(**run)
    uer.pretrain(**run)
    os.remove("out/model.bin.stage1")
    assert uer.pretrain(**run).settings["seq_length"] == 32
    assert not Path("out/model.bin.stage1").exists()


@pytest.mark.parametrize(
    ("stage", "message"),
    [('{"heads_num": 2}', "Stage 2: .*heads_num"), ('{"corpus_path": "x"}', "share")],
)
def test_stages_share_their_architecture_and_data(corpus, stage, message):
    with pytest.raises(uer.UerError, match=message):
        uer.pretrain(
            config_path=write("c.json", f'{{"stages": [{{}}, {stage}]}}'),
            corpus_path=corpus,
            **SHRUNK,
        )


def test_a_fault_in_a_late_stage_shows_before_any_training():
    with pytest.raises(uer.UerError, match="Stage 2: No text"):
        uer.pretrain(config_path="recipes/alephbert", corpus_path=SAMPLES["documents"], **SHRUNK)
    assert not os.listdir()
