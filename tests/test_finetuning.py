import csv
import json
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import scipy.stats
import seqeval.metrics
import sklearn.metrics
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import uer
from tests.support import ROOT, SAMPLES, SPECIAL, metrics, random_examples, train, write
from uer.inference.batching import BatchingPredictor
from uer.targets import metrics as scores

FAST = {"precision": "fp32", "quiet": True, "batch_size": 8, "learning_rate": 3e-3, "dropout": 0}
pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:sklearn", "ignore::UserWarning:seqeval"
)


@given(st.integers(2, 4), st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_classification_scores_equal_scikit_learns(classes, pairs):
    labels, guesses = np.array(pairs).T % classes
    found = scores.classification(labels, guesses, classes)
    average = "binary" if classes == 2 else "macro"
    assert found["f1"] == pytest.approx(
        sklearn.metrics.f1_score(labels, guesses, average=average, zero_division=0)
    )
    assert found["matthews"] == pytest.approx(sklearn.metrics.matthews_corrcoef(labels, guesses))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))))
def test_correlations_equal_scipys(pairs):
    first, second = np.array([*pairs, (0, 1), (1, 0)], float).T
    assert scores.pearson(first, second) == pytest.approx(scipy.stats.pearsonr(first, second)[0])
    assert scores.spearman(first, second) == pytest.approx(scipy.stats.spearmanr(first, second)[0])


TAGS = st.sampled_from(["O", "B-X", "I-X", "E-X", "S-X", "B-Y", "I-Y"])


@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1), min_size=1))
def test_entity_scores_equal_seqevals(sentences):
    labels, guesses = ([[pair[side] for pair in s] for s in sentences] for side in (0, 1))
    found = scores.entity_scores(zip(labels, guesses, strict=True))
    for name, value in found.items():
        assert value == pytest.approx(
            getattr(seqeval.metrics, f"{name}_score")(labels, guesses, zero_division=0)
        )


@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1), min_size=1))
def test_bilou_and_lower_case_tags_score_as_bioes_does(sentences):
    def scored(spelling):
        return scores.entity_scores(
            tuple([spelling(pair[side]) for pair in each] for side in (0, 1)) for each in sentences
        )

    bilou = str.maketrans("ES", "LU")
    assert scored(str) == scored(str.lower) == scored(lambda tag: tag.translate(bilou))


@pytest.mark.parametrize("tags", [["1", "0", "5"], ["NOUN", "VERB", "X"], ["PER", "O", "LOC"]])
def test_tags_outside_any_scheme_get_accuracy_and_no_entity_f1(tags, capsys):
    row = json.dumps({"tokens": ["Bo", "left", "Oslo"], "ner_tags": tags})
    path = write("tags.jsonl", f"{row}\n" * 8)
    flags = {"config_path": "bert/tiny", "target": "ner", "total_steps": 2}
    model = uer.finetune(train_path=path, dev_path=write("dev.jsonl", row), **flags)
    assert "acc_ner" in model.metrics
    assert not {"f1", "precision", "recall"} & model.metrics.keys()
    assert "no entity F1" in capsys.readouterr().out


@pytest.fixture
def source():
    write("v.txt", "\n".join([*SPECIAL, *"abcdxy", "##z"]))
    uer.preprocess(["a b c d x yz"], vocab_path="v.txt")
    return train(
        "dataset.pt", "source.bin", target="mlm", total_steps=1, max_seq_length=24
    ).file.name


def texts(count, seed):
    rng = np.random.default_rng(seed)
    return [
        " ".join(rng.choice(["a", "b", "c", "x", "yz"], rng.integers(1, 7))) for _ in range(count)
    ]


def tune(source, header, row, suffix="tsv", **typed):
    for name, count in (("train", 96), ("dev", 30)):
        write(
            f"{name}.{suffix}", header + "".join(f"{row(text)}\n" for text in texts(count, count))
        )
    files = {
        "train_path": f"train.{suffix}",
        "dev_path": f"dev.{suffix}",
        "output_model_path": "model.bin",
    }
    return uer.finetune(pretrained_model_path=source, **FAST | files | {"seq_length": 24} | typed)


def test_a_classifier_keeps_its_best_epoch_predicts_in_order_and_exports(source, cli):
    def label(text):
        return "=has x" if "x" in text else "-1"

    model = tune(source, "label\ttext_a\ttext_b\n", lambda t: f"{label(t)}\ta\t{t}", epochs_num=6)
    valid = metrics(split="valid")
    assert [line["step"] for line in valid] == list(range(0, 73, 12))
    assert model.metrics == max(valid[1:], key=lambda line: line["acc_cls"])
    assert model.metrics["acc_cls"] > 0.9

    words = [
        "predict",
        "--load_model_path",
        "model.bin",
        "--test_path",
        "dev.tsv",
        "--precision",
        "fp32",
        "--batch_size",
        4,
    ]
    assert cli(*words, "--prediction_path", "p.jsonl", "--output_prob")[0] == 0
    rows = [json.loads(line) for line in Path("p.jsonl").read_text().splitlines()]
    wanted, found = [label(text) for text in texts(30, 30)], [row["label"] for row in rows]
    assert sklearn.metrics.accuracy_score(wanted, found) == pytest.approx(model.metrics["acc_cls"])
    assert sklearn.metrics.matthews_corrcoef(wanted, found) == pytest.approx(
        model.metrics["matthews"]
    )
    assert cli(*words)[1].splitlines() == ["label", *(each.replace("=", "'=") for each in found)]
    cli(*words, "--prediction_path", "p.csv")
    assert {row["label"] for row in csv.DictReader(Path("p.csv").read_text().splitlines())} == {
        "'=has x",
        "-1",
    }

    pipeline = transformers.pipeline(
        "text-classification", str(model.export("folder").path), device="cpu"
    )
    theirs = pipeline([{"text": "a", "text_pair": text} for text in texts(30, 30)])
    assert [each["label"] for each in theirs] == found
    assert [each["score"] for each in theirs] == pytest.approx(
        [row[f"prob_{row['label']}"] for row in rows], abs=1e-4
    )


def test_fine_tuning_a_tagger_takes_the_steps_that_transformers_takes(source):
    def tags(text):
        return ["B-X" if word in ("x", "yz") else "O" for word in text.split()]

    def tuned(name, rate):
        run = {"batch_size": 96, "epochs": 10, "learning_rate": rate, "final_model": "last"}
        run |= {"warmup": 0, "embedding_rate_scale": 1}
        rows = "text_a\tlabel\n", lambda text: f"{text}\t{' '.join(tags(text))}"
        model = tune(source, *rows, target="ner", output_model_path=f"{name}.bin", **run)
        folder = model.export(name).path
        return transformers.AutoModelForTokenClassification.from_pretrained(folder)

    theirs, ours = tuned("start", 0), tuned("end", 1e-3)
    sentences = texts(96, 96)
    batch = transformers.AutoTokenizer.from_pretrained("start")(
        sentences, padding=True, return_tensors="pt"
    )
    labels = torch.full_like(batch.input_ids, -100)
    for row, text in enumerate(sentences):
        for word, tag in enumerate(tags(text)):
            labels[row, batch.word_to_tokens(row, word).start] = theirs.config.label2id[tag]
    groups = [
        {"params": [p for p in theirs.parameters() if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((1, 0), (2, 0.01))
    ]
    optimizer = torch.optim.AdamW(groups, 1e-3, eps=1e-6)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, 10)
    for _ in range(10):
        theirs(**batch, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-5, rtol=0)


def test_long_texts_go_in_smaller_batches_and_keep_their_order():
    lengths, sizes = [2000, 3, 5000, 3, 2000, 3, 2000, 3], []

    def compute(hidden, batch):
        sizes.append(batch.layout.lengths.tolist())
        return sizes[-1]

    encoder = uer.Encoder(uer.EncoderOptions(hidden_size=2), 50)
    encoder.read = lambda batch: {}
    predictor = BatchingPredictor(encoder, None, seq_length=5000, trained_length=5000, batch_size=3)
    assert list(predictor.map(random_examples(lengths), compute)) == lengths
    assert sizes == [[3, 3, 3], [3, 2000], [2000, 2000], [5000]]


def test_vectors_follow_weights_that_are_changed_between_calls(source):
    with torch.inference_mode():
        wanted = uer.load(source, precision="bf16", device="cpu").embed("a b c")
    model = uer.load(source, precision="bf16", device="cpu")
    for _ in range(2):
        assert np.array_equal(model.embed("a b c"), wanted)
    model.encoder.stack.layers[0].feed_forward.up.weight.data.mul_(50)
    assert np.abs(model.embed("a b c") - wanted).max() > 0.1


def test_a_preset_gives_its_architecture_only(samples):
    run = {"train_path": SAMPLES["labelled"], "config_path": "recipes/modern_tiny", "epochs": 1}
    settings = uer.finetune(**run, quiet=True).settings
    assert (settings["target"], settings["hidden_size"], settings["learning_rate"]) == (
        ["cls"],
        128,
        0.00044,
    )


def test_an_edited_copy_of_a_preset_is_still_for_pretraining():
    preset = json.loads((ROOT / "models/bert/tiny_config.json").read_text())
    run = {"train_path": SAMPLES["labelled"], "epochs": 1, "quiet": True, "overwrite": True}
    run["config_path"] = write(
        "mine.json", json.dumps(preset | {"layers_num": 1, "learning_rate": 5e-4})
    )
    assert uer.finetune(**run).settings["learning_rate"] == 0.00044
    assert uer.finetune(**run, pretraining_config=False).settings["learning_rate"] == 0.0005


def test_a_head_keeps_the_row_of_each_label_that_it_knows(source):
    def tuned(start, name, labels, **flags):
        write("t.tsv", "".join(f"a b\t{label} O\n" for label in labels))
        files = {"train_path": "t.tsv", "dev_path": "t.tsv", "output_model_path": name}
        model = uer.finetune(
            pretrained_model_path=start, target="ner", **files, **FAST | flags, seq_length=24
        )
        return dict(
            zip(model.schema.names["tag"], model.file.weights["loss.ner.head.weight"], strict=True)
        )

    first = tuned(source, "first.bin", ["B-X", "B-Y"])
    second = tuned("first.bin", "second.bin", ["B-A", "B-B", "B-X"], learning_rate=0)
    assert [name for name in second if name in first and second[name].equal(first[name])] == [
        "B-X",
        "O",
    ]


def test_the_pooler_and_the_names_of_columns_carry_over(documents, cli):
    pooler = train(documents, "bert.bin").file.weights["loss.nsp.head.pooler.weight"]
    write("t.tsv", "label\tsentence\tquestion\nyes\ta\tb\nno\tc\td\n")
    run = {
        "train_path": "t.tsv",
        "dev_path": "t.tsv",
        "text_b_field": "question",
        "learning_rate": 0,
    }
    model = uer.finetune(pretrained_model_path="bert.bin", output_model_path="m.bin", **run)
    assert model.file.weights["loss.cls.head.pooler.weight"].equal(pooler)
    assert cli("predict", "--load_model_path", "m.bin", "--test_path", "t.tsv")[0] == 0
    with pytest.raises(uer.UerError, match="takes pairs"):
        model.predict("a")
    write("gap.tsv", "id\ttext_a\ttext_b\n1\ta\tb\n2\t\t\n3\tc\td\n")
    with pytest.warns(match="empty result: 1"):
        rows = cli("predict", "--load_model_path", "m.bin", "--test_path", "gap.tsv")[1].split()
    assert [row == '""' for row in rows[1:]] == [False, True, False]
    with pytest.warns(match="empty result: 2"):
        assert model.predict([None, ("a", "b"), ("a", "")])[::2] == [None, None]


def test_regression_on_two_processes(source):
    model = tune(
        source,
        "text,label\n",
        lambda t: f"{t},{len(t) / 7}",
        "csv",
        target="regression",
        epochs=8,
        world_size=2,
        batch_size=4,
    )
    found = uer.predict("model.bin", texts(30, 30), precision="fp32")
    wanted = [len(text) / 7 for text in texts(30, 30)]
    assert model.metrics["pearson"] == pytest.approx(
        scipy.stats.pearsonr(wanted, found)[0], abs=1e-4
    )
    assert model.metrics["spearman"] > 0.8


def test_a_tagger_tags_every_word_of_a_long_input(source):
    def tags(text):
        return [{"x": "B-X", "yz": "B-Y"}.get(word, "O") for word in text.split()]

    model = tune(
        source,
        "",
        lambda t: json.dumps({"tokens": t.split(), "tags": tags(t)}),
        "jsonl",
        target="ner",
        seq_length=6,
    )
    assert model.metrics["f1"] == 1
    long = " ".join(texts(40, 1))
    assert model.predict([long, "", "x \u200b"])[:2] == [tags(long), []]
    assert len(model.predict("x \u200b")) == 2
    pipeline = transformers.pipeline(
        "ner", str(model.export("folder").path), device="cpu", ignore_labels=[]
    )
    assert [each["entity"] for each in pipeline("a x yz")][:3] == ["O", "B-X", "B-Y"]


def test_s2s_reports_sacrebleus_score(source):
    model = tune(
        source, "text_a\tlabel\n", lambda t: f"{t}\ta b c d {t[0]}", target="s2s", epochs=5
    )
    written = uer.predict("model.bin", texts(30, 30), precision="fp32")
    references = [f"a b c d {text[0]}" for text in texts(30, 30)]
    assert model.metrics["bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(written, [references]).score
    )
    assert model.metrics["bleu"] > 50
    without = tune(
        source, "", lambda t: f"{t}\t{t}", target="s2s", epochs=1, bleu=False, overwrite=True
    )
    assert "bleu" not in without.metrics


@pytest.mark.parametrize(
    ("target", "dev", "message"),
    [
        (
            "cls",
            "label\ttext_a\nno\ta\nYes\tb\n",
            r"dev\.tsv, line 3: the label 'Yes' does not occur",
        ),
        ("cls", "label\tbody\nyes\ta\n", r"dev\.tsv, line 1: .*no header named 'text'"),
        ("ner", "text_a\tlabel\na\tyes\na b\tyes\n", r"dev\.tsv, line 3: 1 tags for 2 words"),
    ],
)
def test_faults_in_a_dev_set_name_file_and_line(source, target, dev, message):
    write("train.tsv", "label\ttext_a\nyes\ta\nno\tb\n")
    with pytest.raises(uer.UerError, match=message):
        uer.finetune(
            pretrained_model_path=source,
            train_path="train.tsv",
            dev_path=write("dev.tsv", dev),
            target=target,
            seq_length=24,
        )
    assert not Path("out").exists()


@pytest.mark.parametrize("pooling", ["mean", "max", "first", "last"])
def test_vectors_line_up_with_the_lines_of_a_file(documents, cli, pooling):
    model = train(documents)
    lines = SAMPLES["documents"].read_text().splitlines()[:9]
    write("lines.txt", "\n".join(lines) + "\n\n")
    words = (
        "--load_model_path",
        "model.bin",
        "--test_path",
        "lines.txt",
        "--prediction_path",
        "v.npy",
    )
    assert (
        cli("embed", *words, "--pooling", pooling, "--precision", "fp32", "--batch_size", 2)[0] == 0
    )
    with torch.no_grad():
        framed = (
            uer.Example.framed(model.tokenizer, model.tokenizer.encode(line)) for line in lines
        )
        states = [model.encoder(uer.collate([example])).numpy() for example in framed]
    pool = {
        "mean": lambda s: s.mean(0),
        "max": lambda s: s.max(0),
        "first": lambda s: s[0],
        "last": lambda s: s[-1],
    }
    wanted = [pool[pooling](each) * bool(line) for each, line in zip(states, lines, strict=True)]
    np.testing.assert_allclose(np.load("v.npy"), wanted, atol=1e-5)
    with pytest.warns(UserWarning, match="1 texts were cut"):
        assert model.embed("the sea " * 400).shape == (32,)
