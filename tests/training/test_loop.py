import itertools
import json
import math
import os
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uer
from tests.support import (
    SAMPLES,
    SPECIAL,
    TINY,
    losses,
    metrics,
    script,
    shared,
    start,
    train,
    weights,
    write,
)

LEARNING = {"dropout": 0, "total_steps": 8, "learning_rate": 3e-3, "valid_fraction": 0.2}


@pytest.mark.parametrize(
    "split",
    [
        {"batch_size": 4, "accumulation_steps": 2},
        {"batch_size": 4, "world_size": 2},
        {"batch_size": 2, "world_size": 2, "accumulation_steps": 2, "sharding": "optimizer"},
        {"activation_checkpointing": True},
        pytest.param({"device": "cuda"}, marks=pytest.mark.cuda),
    ],
    ids=str,
)
def test_how_an_update_is_divided_changes_no_loss(documents, split):
    train(documents, "whole.bin", **LEARNING)
    train(documents, **LEARNING | split)
    assert losses("whole.bin")[-1] < losses("whole.bin")[0] - 0.2
    for part in ("train", "valid"):
        assert losses(split=part) == pytest.approx(losses("whole.bin", part), abs=1e-4)
    for name in ("grad_norm", "tokens"):
        whole, divided = (
            [line[name] for line in metrics(path)] for path in ("whole.bin", "model.bin")
        )
        assert divided == pytest.approx(whole, rel=1e-3)


def test_sharding_divides_the_moments_and_recomputation_runs_layers_twice(documents):
    def seen(rank):
        return json.loads(Path(f"rank{rank}.json").read_text())

    probe = {
        "plugin": Path(__file__).with_name("probe.py"),
        "target": "probe",
        "optimizer": "probe",
    }
    train(documents, "plain.bin", **probe)
    plain = seen(0)
    train(documents, **probe, world_size=2, sharding="optimizer", activation_checkpointing=True)
    assert [each["sublayer_calls"] for each in (plain, seen(0), seen(1))] == [1, 2, 2]
    assert seen(0)["moments"] + seen(1)["moments"] == plain["moments"]
    assert 0.3 < seen(0)["moments"] / plain["moments"] < 0.7


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_bf16_follows_the_fp32_curve(documents, device):
    run = {"total_steps": 200, "report_steps": 50, "learning_rate": 1e-3, "device": device}
    run["batch_size"] = 48  # Tall enough for every fast product.
    train(documents, "fp32.bin", **run)
    train(documents, precision="bf16", **run)
    assert losses() == pytest.approx(losses("fp32.bin"), rel=0.02)
    assert losses()[-1] < losses()[0] - 0.5


def test_a_run_goes_on_without_a_compiler(documents):
    run = TINY | {"dataset_path": documents, "total_steps": 2, "compile": "on"}
    process = start(script("pretrain", **run), env=os.environ | {"CXX": "no-such-compiler"})
    output, _ = process.communicate()
    assert process.returncode == 0
    assert "running without compiling" in output
    assert uer.load("out/model.bin").settings["compile"] == "off"


def test_gradients_are_reduced_once_for_each_update():
    from uer.data.dataset import Dataset
    from uer.distributed.world import World
    from uer.model.architecture import Architecture
    from uer.optim.optimization import Optimization
    from uer.settings import Settings
    from uer.training.passes import Pass
    from uer.training.step import Updater

    dataset = Dataset.open(uer.preprocess(corpus_path=SAMPLES["documents"]).name)
    architecture = Architecture(Settings({"hidden_size": 8, "layers_num": 1}))
    batch = uer.collate(
        uer.data.stream.build_examples(architecture.examples(dataset, True), [0], 0)
    )
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        updater = Updater(
            Pass(architecture.network(dataset.schema), "fp32"),
            Optimization(Settings({})),
            World(size=2),
        )
        reductions = []

        def count(_, bucket):
            reductions.append(bucket.index())
            done = torch.futures.Future()
            done.set_result(bucket.buffer())
            return done

        updater.parallel.wrapped.register_comm_hook(None, count)
        updater.backward([batch] * 3, batch.counts, seed=0)
    finally:
        torch.distributed.destroy_process_group()
    assert reductions == [0]


@pytest.mark.parametrize("scheduler", ["linear", "cosine", "constant", "inverse_sqrt"])
@pytest.mark.parametrize("steps", [1, 3])
def test_every_update_has_a_rate_above_zero(documents, scheduler, steps):
    train(documents, total_steps=steps, scheduler=scheduler)
    assert [line["lr"] > 0 for line in metrics()] == [True] * steps


def test_nothing_to_predict_is_noted_in_a_report_and_refused_in_a_whole_run(capsys):
    vocabulary = write("v.txt", "\n".join([*SPECIAL, "a"]))
    uer.preprocess(["a a a a", "unknown", "words"], vocab_path=vocabulary, target="mlm")
    train("dataset.pt", batch_size=1, total_steps=3, quiet=False)
    printed = capsys.readouterr().out
    assert (printed.count("nothing to predict"), "nan" in printed) == (2, False)
    with pytest.raises(uer.UerError, match="would learn nothing"):
        train("dataset.pt", "other.bin", mask_rate=0)


def test_an_empty_term_adds_zero(documents):
    train(documents, mask_rate=0, learning_rate=1e-4)
    assert [(line["loss_mlm"], line["skipped"]) for line in metrics()] == [(0, 0)] * 4
    assert losses() == pytest.approx([math.log(2)] * 4, abs=0.05)


def test_reports_and_files(documents, capsys):
    model = train(
        documents, valid_fraction=0.2, total_steps=7, report_steps=3, eval_steps=5, quiet=False
    )
    assert [line["step"] for line in metrics()] == [1, 3, 5, 6, 7]
    assert [line["step"] for line in metrics(split="valid")] == [0, 5, 7]
    scores = {"split", "step", "elapsed", "loss", "loss_mlm", "acc_mlm", "loss_nsp", "acc_nsp"}
    assert model.metrics == metrics(split="valid")[-1]
    assert set(model.metrics) == scores
    assert set(metrics()[0]) == scores | {"lr", "grad_norm", "tokens", "tokens_per_s", "skipped"}
    printed = capsys.readouterr().out
    assert printed == Path("model.bin.logs/train.log").read_text()
    plan = printed.partition("\n\n")[0]
    assert all(
        word in plan for word in ("CPU", "fp32", "parameters", "7 steps", "epochs", "tokens")
    )
    assert " left" in printed
    curve = EventAccumulator("model.bin.logs").Reload().Scalars("train/loss")
    assert [event.value for event in curve] == pytest.approx(losses())
    assert torch.load("model.bin", mmap=True, weights_only=True).keys() >= {
        "format",
        "weights",
        "settings",
        "tokenizer",
    }


def test_held_out_scores_depend_on_the_weights_alone(documents, cli):
    train(documents, "start.bin")
    fixed = {"pretrained_model_path": "start.bin", "valid_fraction": 0.2, "total_steps": 1}
    train(documents, "a.bin", **fixed)
    train(
        documents,
        "b.bin",
        **fixed,
        seed=1,
        mask_rate=0.5,
        span_masking=True,
        short_seq_prob=1,
        batch_size=3,
    )
    assert losses("a.bin", "valid")[0] == pytest.approx(losses("b.bin", "valid")[0], abs=1e-5)

    model = train(documents, valid_dataset_path=documents)
    words = ("--load_model_path", "model.bin", "--dataset_path", documents, "--precision", "fp32")
    assert json.loads(cli("evaluate", *words)[1]) == pytest.approx(model.metrics)


def test_evaluate_scores_texts_that_training_filtered_out(documents):
    train(documents, "all.bin", target="mlm", learning_rate=0)
    train(documents, target="mlm", learning_rate=0, min_length=25)
    assert (
        uer.evaluate("model.bin", documents)["loss"] == uer.evaluate("all.bin", documents)["loss"]
    )


def test_budgets_in_epochs_and_minutes(documents):
    by_epochs = train(
        documents, target="mlm", seq_length=64, total_steps=None, epochs=2, batch_size=12
    )
    assert by_epochs.file.step == 2 * 72 // 12
    schedule = {"learning_rate": 1e-3, "warmup": 0.1}
    train(documents, "timed.bin", total_steps=None, train_minutes=0.02, **schedule)
    lines = metrics("timed.bin")
    assert lines[-2]["elapsed"] <= 1.2 <= lines[-1]["elapsed"]
    for before, line in itertools.pairwise(lines):
        progress = before["elapsed"] / 1.2
        assert line["lr"] == pytest.approx(
            1e-3 * min(progress / 0.1, (1 - progress) / 0.9), abs=1e-5
        )


def test_each_dataset_of_a_mixture_has_its_own_score(documents):
    lines = [line.split("\t")[1] for line in SAMPLES["labelled"].read_text().splitlines()]
    uer.preprocess(lines, tokenizer_from=documents, dataset_path="reviews.pt")
    model = train(
        [documents, "reviews.pt"], target="mlm", dataset_weights=[3, 1], valid_fraction=0.2
    )
    scores = model.metrics["datasets"]
    assert model.metrics["loss"] == pytest.approx(
        0.75 * scores["documents"]["loss"] + 0.25 * scores["reviews"]["loss"]
    )
    uer.preprocess(lines, dataset_path="other.pt")
    with pytest.raises(uer.UerError, match=r"other\.pt was made with another tokenizer"):
        train([documents, "other.pt"], "other.bin", target="mlm")


def test_continuing_accounts_for_every_tensor(documents, capsys):
    train(documents, "mlm.bin", target="mlm")
    continued = {"pretrained_model_path": "mlm.bin", "learning_rate": 0, "quiet": False}
    train(documents, target="bert", hidden_size=None, layers_num=None, **continued)
    assert "42 tensors loaded, 4 new (loss.nsp.head), 0 unused" in capsys.readouterr().out
    assert all(weights()[name].equal(tensor) for name, tensor in weights("mlm.bin").items())
    with pytest.raises(uer.UerError, match="has heads_num 1, but the settings ask for 2"):
        train(documents, "other.bin", heads_num=2, **continued)
    content = torch.load("mlm.bin", weights_only=True)
    del content["weights"]["encoder.embedding.norm.bias"]
    torch.save(content, "mlm.bin")
    with pytest.raises(uer.UerError, match="lacks the encoder weight"):
        train(documents, "other.bin", **continued)


@pytest.mark.parametrize(
    ("corpus", "vocabulary"), [("en_docs.valid.txt", "uncased_en"), ("zh_docs.txt", "zh")]
)
def test_held_out_loss_falls_on_real_text(corpus, vocabulary):
    vocabulary = shared(f"vocab/google_{vocabulary}_vocab.txt")
    uer.preprocess(corpus_path=shared(f"corpora/{corpus}"), vocab_path=vocabulary, target="bert")
    run = {"total_steps": 40, "eval_steps": 40, "learning_rate": 3e-3, "seq_length": 48}
    train("dataset.pt", "random.bin", **run, init="bert")
    before, after = losses("random.bin", "valid")
    assert after < before - 1.5
    train("dataset.pt", **run)
    assert losses(split="valid")[-1] < min(after, losses(split="valid")[0]) - 0.3
