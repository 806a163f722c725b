import os
import statistics
from pathlib import Path

import pytest

import uer
from tests.support import SAMPLES, TINY, flags, losses, train, write
from uer.cli import VERBS

DOCUMENTS = SAMPLES["documents"]


@pytest.mark.parametrize("verb", ["preprocess", "pretrain"])
@pytest.mark.parametrize(
    ("content", "words", "fix"),
    [
        (None, [], "no such file"),
        ("", [], "is empty"),
        (" \n\n", ["--vocab_size", 100], "is empty"),
        ("one line\nand another\n", [], "blank line between documents"),
        ("one line\n\nand another\n", [], "--split_sentences"),
        ("a b\nc\n\nd e\n", ["--vocab_path", "../v.txt"], "lacks [PAD], [MASK]"),
        ("a b\nc\n\nd e\n", ["--vocab_pth", "../v.txt"], "Did you mean --vocab_path?"),
        ("a b\nc\n\nd e\n", ["--target", "bret"], "Did you mean bert?"),
        ("a b\nc\n\nd e\n", ["--seq_length", "many"], "whole number"),
        ("x y\nz\n\nd e\n", ["--vocab_path", "../whole.txt"], "100% of the tokens"),
    ],
)
def test_a_mistake_gets_a_short_error_and_leaves_no_file(
    cli, monkeypatch, verb, content, words, fix
):
    write("v.txt", "[UNK]\n[CLS]\n[SEP]\na\n")
    write("whole.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n")
    if content is not None:
        write("corpus.txt", content)
    os.mkdir("work")
    monkeypatch.chdir("work")
    target = [] if "--target" in words else ["--target", "bert"]
    status, output, errors = cli(verb, "--corpus_path", "../corpus.txt", *target, *words)
    assert (status, output, errors.count("\n"), os.listdir()) == (2, "", 1, [])
    assert fix in errors


def test_a_length_beyond_the_position_table(cli):
    status, _, errors = cli("pretrain", "--corpus_path", DOCUMENTS, "--seq_length", 513)
    assert (status, "--max_seq_length" in errors, os.listdir()) == (2, True, [])


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help_and_a_python_function(cli, verb):
    status, output, _ = cli(verb, "--help")
    assert (status, output.startswith(f"usage: uer {verb}")) == (0, True)
    assert callable(getattr(uer, verb.replace("-", "_")))


def test_a_corpus_is_preprocessed_once_and_again_when_it_changes(cli):
    corpus = write("c.txt", DOCUMENTS.read_text())
    words = ["pretrain", *flags(**TINY, corpus_path=corpus, total_steps=2)]
    assert cli(*words)[0] == 0
    stamp = Path("out/model.bin.dataset.pt").stat().st_mtime_ns
    assert "already finished" in cli(*words)[1]
    write(corpus, DOCUMENTS.read_text() + "More.\n")
    assert "the training data differs" in cli(*words)[2]
    assert Path("out/model.bin.dataset.pt").stat().st_mtime_ns == stamp


def test_preprocess_and_inspect_summarise(cli):
    write("c.txt", "a b c\nd\n\n\u200b\ne f\n")
    write("v.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\nd\ne")
    summary = cli("preprocess", "--corpus_path", "c.txt", "--vocab_path=v.txt", "--target", "lm")[1]
    rows = {
        "documents 2",
        "lines 4",
        "tokens 6",
        "unknown 16.667%",
        "left out 1 lines that gave no token",
    }
    assert rows <= {" ".join(line.split()) for line in summary.splitlines()}
    shown = cli("inspect", "dataset.pt", "--examples", 3)[1]
    assert "min 0, median 2, mean 1.5, 95% 3, max 3" in shown
    assert "[CLS] a b c [SEP]\nlm     0:a 1:b 2:c 3:[SEP]" in shown
    train("dataset.pt")
    assert "--hidden_size" in cli("inspect", "--load_model_path", "model.bin")[1]


def test_fill_mask_gives_what_was_learned(cli):
    uer.preprocess(["red apples grow", "blue whales swim"] * 8, target="mlm")
    model = train("dataset.pt", config_path="recipes/modern_tiny", total_steps=120, mask_rate=0.5)
    masks = model.fill_mask(["red [MASK] grow", "[MASK] whales [MASK]"], top_k=2)
    assert [[mask[0].token for mask in text] for text in masks] == [["apples"], ["blue", "swim"]]
    assert cli("fill-mask", "blue [MASK] swim", "--load_model_path", "model.bin")[1].startswith(
        "whales "
    )
    assert "no [MASK]" in cli("fill-mask", "--load_model_path", "model.bin", "--text", "blue")[2]


def test_compare_groups_seeds(documents, cli):
    runs = {f"{rate}-{seed}$x$": (rate, seed) for rate in (0.001, 0.01) for seed in (1, 2)}
    for name, (rate, seed) in runs.items():
        train(documents, f"{name}/model.bin", learning_rate=rate, seed=seed, valid_fraction=0.2)
    status, output, _ = cli("compare", *runs, "--against", "tokens", "--plot_path", "plot.svg")
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines()}
    assert (status, rows["learning_rate"], rows["runs"], "seed" in rows) == (
        0,
        ["0.001", "0.01"],
        ["2", "2"],
        False,
    )
    finals = [losses(f"0.01-{seed}$x$/model.bin", "valid")[-1] for seed in (1, 2)]
    assert rows["loss"][3:] == [
        f"{statistics.mean(finals):.4f}",
        "±",
        f"{statistics.stdev(finals):.4f}",
    ]
    assert "learning_rate=0.01" in Path("plot.svg").read_text()
