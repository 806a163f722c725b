import dataclasses
import re
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import uer
from tests.support import ROOT, resolved, train, write
from uer.commands import pretrain
from uer.resources import presets, read_config
from uer.settings import Origin, Settings, flags_of


@dataclasses.dataclass
class Options:
    count: int | None = uer.option(None, "", minimum=1)
    rate: float = 0.5
    switch: bool | None = uer.option(None, "")
    names: list[str] = uer.option([], "")
    kind: Literal["fast", "slow"] = uer.option("fast", "")


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("count", "1e3", 1000),
        ("count", np.int64(3), 3),
        ("count", str(2**63 + 1), 2**63 + 1),
        ("rate", "1e-4", 1e-4),
        ("switch", "False", False),
        ("names", "word", ["word"]),
        ("names", Path("a/b"), ["a/b"]),
    ],
)
def test_flags_keys_and_keywords_become_plain_values(name, given, value):
    found = getattr(Settings({name: given}).take(Options), name)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("count", 1.5, "whole number"),
        ("count", True, "whole number"),
        ("count", 0, "at least 1"),
        ("count", [1, 2], "one value"),
        ("rate", "nan", "a number"),
        ("switch", "maybe", "true or false"),
        ("kind", "fats", "Did you mean fast"),
    ],
)
def test_bad_values_are_refused(name, given, message):
    with pytest.raises(uer.UerError, match=message):
        Settings({name: given}).take(Options)


def test_typed_beats_config_beats_dataset_beats_default():
    corpus = ["a b c d", "e f g h"]
    uer.preprocess(corpus, target="mlm", seq_length=9, mask_rate=0.4, max_predictions=2)
    write("c.json", '\ufeff{"mask_rate": 0.3, "dropout": 0.2, "epochs": 50}')
    model = train("dataset.pt", config_path="c.json", dropout=0.0, seq_length=None)
    wanted = {"target": ["mlm"], "seq_length": 9, "mask_rate": 0.3, "dropout": 0, "epochs": None}
    assert {name: model.settings[name] for name in wanted} == wanted
    assert model.file.step == 4
    shown = " ".join(uer.inspect("model.bin").split())
    for origin in ("seq_length 9 (dataset)", "mask_rate 0.3 (config file)", "dropout 0.0 (typed)"):
        assert f"--{origin}" in shown


def test_a_layer_never_changes_settings_that_exist():
    first = Settings({"rate": 0.1})
    second = first.with_layer(Origin.DATASET, {"rate": 0.2, "count": "many"})
    assert (first.origins, first.take(Options).count) == ({"rate": Origin.TYPED}, None)
    with pytest.raises(uer.UerError, match=r"whole number.*From: dataset"):
        second.take(Options)
    with pytest.raises(TypeError):
        first[Origin.TYPED]["rate"] = 0.3


def test_help_shows_a_plugins_own_default_for_a_shared_flag(cli):
    printed = cli("pretrain", "--plugin", ROOT / "tests/release/manual_plugin.py", "--help")[1]
    shown = re.findall(
        r"--mask_rate (?:FLOAT [^(]*)?\(default: ([.\d]+)\)", " ".join(printed.split())
    )
    assert sorted(shown) == ["0.15", "0.4"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"hiden_size": 8}', "Did you mean --hidden_size"),
        ('{"seed": 1, "seed": 2}', "given twice"),
        ('{"seed": 1,}', "not valid JSON"),
        ("[]", "one JSON object"),
    ],
)
def test_bad_config_files(documents, config, message):
    with pytest.raises(uer.UerError, match=message):
        train(documents, config_path=write("c.json", config))


def test_a_flag_that_would_do_nothing_is_refused(documents):
    with pytest.raises(uer.UerError, match="--kernel_size does not apply"):
        train(documents, kernel_size=3)


def test_components_that_share_a_flag_agree_on_its_type():
    kinds = {}
    for _, options in pretrain.sections():
        for flag in flags_of(options):
            assert kinds.setdefault(flag.name, (flag.kind, flag.is_list)) == (
                flag.kind,
                flag.is_list,
            )


@pytest.mark.parametrize("name", [name for name in presets() if not name.startswith("recipes/")])
def test_every_key_of_a_preset_takes_effect(name):
    assert resolved(config_path=name).notes == ()
    assert read_config(f"models/{name}_config.json") == read_config(name)
