"""Every name, flag and attribute in the manual of release 0.1.0 still works.

`tests/plugins.py` covers its encoders, tokenizers and optimizers, and the examples cover pairs.
"""

import json
import re
import sys
from pathlib import Path

import pytest
import torch

import uer
from tests.support import TINY, train

HERE = Path(__file__).parent
MANUAL = json.loads((HERE / "0.1.0/manual.json").read_text())


def test_every_public_name_is_there():
    assert [name for name in MANUAL["names"] if not hasattr(uer, name)] == []


@pytest.mark.parametrize("verb", MANUAL["flags"])
def test_every_flag_is_there(cli, verb):
    offered = set(re.findall(r"^  --(\w+)", cli(verb, "--help")[1], re.M))
    assert set(MANUAL["flags"][verb]) - offered == set()


def test_a_plugin_that_uses_the_whole_manual_trains():
    rows = [{"text": f"the river runs {'far ' * n}", "kind": "ab"[n % 2]} for n in range(12)]
    plugin = {"plugin": HERE / "manual_plugin.py", "target": "manual"}
    uer.preprocess(rows, **plugin, rate=0.5)
    model = uer.finetune(
        **TINY | plugin,
        dataset_path="dataset.pt",
        valid_dataset_path="dataset.pt",
        config_path="bert/tiny",
        form="b",
        sizes=[2, 3],
    )
    assert model.metrics["doubled"] == 2 * model.metrics["loss_kind"]
    assert (model.metrics["guessed"], model.metrics["acc_edges"]) == (1, 1)
    assert (model.settings["best_metric"], model.settings["mask_rate"]) == ("guessed", 0.4)
    assert {"check", "after_update b"} == sys.modules["uer_plugin_manual_plugin"].CALLED
    assert "a note of the plugin" in Path("out/finetuned.bin.logs/train.log").read_text()


def test_a_models_attributes_and_the_keys_of_files(documents):
    model = train(documents, save_checkpoint_steps=4, valid_fraction=0.2)
    assert model.history[-1] == model.metrics and model.settings["hidden_size"] == 32
    example = uer.Example(torch.tensor(model.tokenizer.encode("the sea")).numpy())
    assert model.encoder(uer.collate([example])).shape == (len(example.tokens), 32)
    assert model.network.encoder is model.encoder
    assert model.evaluate(documents)["loss"] > 0 and len(model.fill_mask("a [MASK]")[0]) == 5
    assert Path(model.export("folder"), "config.json").is_file()

    shared = "format kind tokenizer target_tokenizer names "
    of_model = shared + "weights settings step elapsed metrics identity "
    for path, keys in {
        documents: shared + "tokens line_offsets record_offsets word_starts labels tags layout "
        "defaults summary first_seen fingerprint",
        "model.bin": of_model,
        "model.bin-4": of_model + "optimizer loss_scale",
    }.items():
        assert set(keys.split()) <= torch.load(path, mmap=True, weights_only=True).keys()
