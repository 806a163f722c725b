"""The batch, rate, warm-up and dropout that a run from scratch gets by default."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import uer
from tests.support import ROOT, SAMPLES, TINY, assert_identical, resolved, train, write
from uer.resources import presets, read_config
from uer.training.rule import ruled_defaults

RULED = {"batch_size", "accumulation_steps", "learning_rate", "warmup", "dropout", "adam_beta2"}
QUIET = TINY | {"quiet": True}


def ruled(tokens, length=128, labels=0.15, **flags):
    """For a corpus of so many tokens."""
    data = SimpleNamespace(tokens_per_example=length, stream=range(max(int(tokens / length), 1)))
    data.labels_per_token = labels
    values = ruled_defaults(resolved(device="cpu", **flags), data)
    examples = values.get("batch_size", 0) * values.get("accumulation_steps", 0)
    return SimpleNamespace(**values, examples=examples * flags.get("world_size", 1))


@pytest.mark.parametrize(
    ("preset", "tokens", "published_update", "published_rate"),
    [("gpt2/small", 3e11, 5e5, 6e-4), ("bert/base", 2e12, 4e6, 6e-4),
     ("bert/large", 2e12, 4e6, 4e-4)],
    ids=["GPT-3 Small", "RoBERTa-base", "RoBERTa-large"],
)  # fmt: skip
def test_long_runs_come_near_published_settings(preset, tokens, published_update, published_rate):
    chosen = ruled(tokens, 512, config_path=preset, epochs=1)
    assert 1 / 4 < chosen.examples * 512 / published_update <= 4.2
    assert 1 / 2 < chosen.learning_rate / published_rate < 2
    assert 4096 <= chosen.batch_size * 512 <= 16384
    assert (chosen.warmup, chosen.dropout) == (0.01, 0)


def test_small_updates_in_a_long_run_get_about_berts_own_rate():
    chosen = ruled(3e9, config_path="bert/base", batch_size=32, total_steps=10**6)
    assert 5e-5 < chosen.learning_rate < 2e-4


def test_the_processes_divide_one_update():
    runs = [ruled(1e9, config_path="bert/base", epochs=1, world_size=n) for n in (1, 2, 8)]
    assert len({(run.examples, run.learning_rate, run.warmup) for run in runs}) == 1


def test_a_label_for_each_text_gets_a_lower_rate_than_one_for_each_token():
    dense, masked, sparse = (ruled(1e7, labels=n).learning_rate for n in (1, 0.15, 0.01))
    assert dense == masked > 5 * sparse


def test_dropout_comes_with_many_passes():
    assert [ruled(1e7, epochs=n).dropout for n in (1, 4, 4.5, 40)] == [0, 0, 0.1, 0.1]


def test_a_contrastive_target_keeps_its_dropout_and_its_pool():
    chosen = ruled(1e9, target="simcse", plugin=ROOT / "examples/simcse.py", epochs=1)
    assert (chosen.dropout, chosen.examples) == (0.1, 0)


def test_under_a_count_of_steps_each_process_gets_work():
    assert ruled(3e9, total_steps=1000, world_size=8).batch_size == 16


@given(
    tokens=st.floats(0, 13).map(lambda power: 10**power),
    length=st.floats(2, 8192),
    unit=st.sampled_from(["epochs", "total_steps", "train_minutes"]),
    amount=st.integers(1, 10**6),
    world_size=st.integers(1, 7),
)
def test_any_run_gets_settings_that_are_allowed(tokens, length, unit, amount, world_size):
    budget = {unit: amount / 1e3 if unit == "epochs" else amount, "world_size": world_size}
    values = vars(ruled(tokens, length, **budget))
    spec = resolved(device="cpu", **budget, **{name: values[name] for name in RULED})
    assert 0 < spec.schedule.learning_rate <= 5e-3
    assert spec.batches.batch_size <= max(16384 / length, 1)
    assert unit == "epochs" or spec.update_size * length < 2**15 * world_size + 16 * length


def test_the_plan_names_what_was_chosen_and_a_preset_that_suits(documents):
    flags = {"config_path": "recipes/modern_mini", "total_steps": 1, "warmup": 0.5}
    model = uer.pretrain(dataset_path=documents, **flags, seq_length=16, quiet=True)
    log = Path("out/model.bin.logs/train.log").read_text()
    (line,) = (line for line in log.splitlines() if "chosen for" in line)
    words = line.partition(": ")[2].split()
    told = {name[2:]: float(value) for name, value in zip(words[::2], words[1::2], strict=True)}
    assert told == {name: model.settings[name] for name in RULED - {"warmup"}}
    assert "--config_path recipes/modern_tiny suits" in log


def test_a_ruled_run_resumes_on_other_processes_and_is_not_trained_twice(documents):
    run = QUIET | {"dataset_path": documents, "total_steps": 6, "save_checkpoint_steps": 3}
    uer.pretrain(**run, output_model_path="whole.bin")
    write("again.bin-3", Path("whole.bin-3").read_bytes())
    uer.pretrain(**run, output_model_path="again.bin")
    assert_identical("again.bin", "whole.bin")
    before = Path("again.bin").read_bytes()
    uer.pretrain(**run, output_model_path="again.bin", world_size=2)
    assert Path("again.bin").read_bytes() == before


def test_other_runs_keep_the_plain_defaults(documents):
    def chosen(model):
        return [model.settings[name] for name in ("batch_size", "warmup", "adam_beta2")]

    plain, run = [32, 0.1, 0.999], {"batch_size": None, "total_steps": 1}
    assert chosen(train(documents, **run)) != plain
    assert chosen(train(documents, "a.bin", **run, init="bert")) == plain
    continued = train(documents, "b.bin", **run, pretrained_model_path="model.bin")
    assert (chosen(continued), continued.settings["learning_rate"]) == (plain, 1e-4)
    labelled = {"train_path": SAMPLES["labelled"], "config_path": "bert/tiny", "total_steps": 1}
    assert chosen(uer.finetune(**QUIET, **labelled)) == plain


@pytest.mark.parametrize("name", presets())
def test_a_preset_leaves_the_rule_its_choices_unless_it_is_published(name):
    config = read_config(name)
    is_published = Path(name).name in ("alephbert", "mixed_bert", "nezha", "wwm_bert")
    assert (config.get("init") == "bert") == is_published
    assert is_published or not config.keys() & (RULED - {"dropout"})


@pytest.mark.parametrize(("init", "scale"), [("modern", 14), ("bert", 1)])
def test_fine_tuning_moves_larger_word_vectors_faster(documents, init, scale):
    train(documents, init=init)
    train(documents, "later.bin", pretrained_model_path="model.bin")
    run = {"train_path": SAMPLES["labelled"], "total_steps": 1, "quiet": True}
    model = uer.finetune(pretrained_model_path="later.bin", **run)
    assert model.settings["embedding_rate_scale"] == scale
