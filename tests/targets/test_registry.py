"""Generated from the registries: every pair of target and encoder trains, or is refused."""

import itertools
import math
import os

import pytest

import uer
from tests.support import ROOT, SAMPLES, losses, metrics, train, weights
from uer.registry import ENCODERS, TARGETS

BUILT_IN = [name for name in TARGETS if TARGETS.modules[name].startswith("uer.")]
SEVEN = ["bert", "lm", "bilm", "mlm", "nsp", "cls", "s2s"]
# Stated here apart from the code: the only encoders that cannot see these targets' answers.
ONLY = {"lm": {"transformer", "gpt", "lstm", "gru", "gatedcnn"}, "bilm": {"bilstm"}}


def dataset_for(target, samples):
    loader = TARGETS[target][0].loader
    if loader.layouts[0] in samples:
        return samples[loader.layouts[0]]
    return uer.preprocess(loader.sample_corpus(), target=target).name


@pytest.mark.parametrize(("target", "encoder"), list(itertools.product(BUILT_IN, ENCODERS)))
def test_each_pair_trains_or_is_refused_at_the_start(samples, target, encoder):
    dataset = dataset_for(target, samples)
    if encoder not in ONLY.get(target, ENCODERS):
        with pytest.raises(uer.UerError, match="would see the answers"):
            train(dataset, target=target, encoder=encoder)
        assert not os.listdir()
        return
    for output, rate in (("still.bin", 0), ("model.bin", 1e-3)):
        train(
            dataset,
            output,
            target=target,
            encoder=encoder,
            total_steps=3,
            learning_rate=rate,
            weight_decay=0,
        )
    assert all(map(math.isfinite, losses()))
    still, moved = weights("still.bin"), weights()
    assert [n for n in moved if moved[n].equal(still[n]) and not n.endswith("key.bias")] == []


@pytest.mark.parametrize(
    "leak",
    [
        {"mask": "fully_visible"},
        {"mask": "causal_with_prefix"},
        {"encoder": "lstm", "bidirectional": True},
    ],
)
def test_options_cannot_smuggle_a_leak_in(documents, leak):
    with pytest.raises(uer.UerError, match="would see the answers"):
        train(documents, target="lm", **leak)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    "typed",
    [
        {"target": "bert"},
        {"target": "bilm"},
        {"target": "lm", "encoder": "gru"},
        {"target": "lm", "encoder": "gatedcnn"},
        {"target": "s2s", "decoder": "lstm"},
    ],
    ids=str,
)
def test_half_precision_starts_where_full_precision_does(samples, typed, precision):
    dataset = dataset_for(typed["target"], samples)
    train(dataset, "full.bin", **typed)
    train(dataset, precision=precision, **typed)
    assert losses() == pytest.approx(losses("full.bin"), rel=0.01)


@pytest.mark.parametrize("target", SEVEN)
def test_the_bundled_samples_serve_each_target_on_two_processes(cli, target):
    status, _, errors = cli("pretrain", "--target", target, "--world_size", 2, "--total_steps", 12)
    assert (status, errors) == (0, "")
    (folder,) = os.listdir("out")
    lines = metrics(f"out/{folder}/model.bin")
    assert lines[-1]["step"] == 12
    if target in ("lm", "bilm"):
        assert lines[-1]["perplexity"] == pytest.approx(math.exp(lines[-1]["loss"]))


def test_combined_targets_are_weighted(samples):
    train(samples["labelled"], target=["mlm", "cls"], target_weights=[1, 0.5])
    for line in metrics():
        assert line["loss"] == pytest.approx(line["loss_mlm"] + 0.5 * line["loss_cls"])
    for weight in (0, 1):
        typed = {"target_weights": [1, 0], "learning_rate": weight * 1e-3, "weight_decay": 0}
        train(samples["labelled"], f"{weight}.bin", target=["mlm", "cls"], **typed)
    before, after = weights("0.bin"), weights("1.bin")
    assert {
        n.split(".")[1] for n in after if after[n].equal(before[n]) and n.startswith("loss")
    } == {"cls"}


@pytest.mark.parametrize(
    ("targets", "reason"),
    [
        ("mlm lm", "each change the tokens"),
        ("bert cls", "nsp and cls each build sequences"),
        ("bert mlm", "mlm twice"),
        ("simcse cls", "forward pass of its own|each build"),
    ],
)
def test_targets_that_cannot_share_their_input(documents, targets, reason):
    with pytest.raises(uer.UerError, match=reason):
        train(documents, target=targets.split(), plugin=ROOT / "examples/simcse.py")


def test_a_dataset_of_another_layout_is_refused(documents):
    with pytest.raises(uer.UerError, match="documents layout, but --target cls reads labelled"):
        train(documents, target="cls")


def test_cls_takes_pairs_and_any_labels_and_reports_the_majority(capsys):
    rows = [
        {"label": "是" if n % 4 else "no way", "text": "a b " * n, "text_b": "c" * (n % 2)}
        for n in range(1, 21)
    ]
    uer.preprocess(rows, target="cls")
    model = train("dataset.pt", valid_dataset_path="dataset.pt", quiet=False)
    assert (model.schema.names["label"], model.metrics["majority_acc"]) == (["no way", "是"], 0.75)
    assert "10 rows are cut" in capsys.readouterr().out


def test_s2s_counts_what_it_cuts_and_teaches_no_false_end(capsys):
    rows = [{"source": "a " * n, "target": "b " * n} for n in (3, 4, 5)]
    dataset = uer.preprocess(rows, target="s2s")
    train(dataset.name, seq_length=6, tgt_seq_length=4, quiet=False)
    assert "1 sources are cut to --seq_length, 1 targets" in capsys.readouterr().out
    shown = uer.inspect(dataset.name, examples=3, seq_length=6, tgt_seq_length=4)
    assert (shown.count("b b b [SEP]"), shown.count("s2s      b b b b")) == (1, 2)


def test_a_target_vocabulary_of_its_own_shapes_the_decoder():
    dataset = uer.preprocess(corpus_path=SAMPLES["parallel"], target="s2s", tgt_tokenizer="char")
    head = train(dataset.name).network.loss["s2s"].head
    assert len(head.weight) == len(dataset.schema.target_tokenizer) != len(dataset.schema.tokenizer)
