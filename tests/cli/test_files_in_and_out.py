"""What commands say that they read, and a row of output for each row of input."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import uer
from tests.support import SAMPLES, TINY, flags, train, write
from uer.inference.outputs import table_lines

pytestmark = pytest.mark.filterwarnings("ignore:Rows without text")
ROWS = "label\ttext\tid\n\x1b[2Jyes\tgood film\t1\nno\tbad film\t2\nno\tbad\t3\n"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    records = {
        "cls": [{"text": "good film", "label": "yes"}, {"text": "bad.", "label": "no"}],
        "ner": [{"tokens": ["bo", "New York", "left"], "tags": ["B-PER", "B-LOC", "O"]}],
        "lm": ["good film."],
        "mlm": ["good film."],
    }
    for target, rows in records.items():
        dataset = uer.preprocess(rows * 4, target=target, dataset_path=folder / f"{target}.pt")
        train(dataset.name, folder / target, total_steps=1)
    return {target: ["--load_model_path", folder / target] for target in records}


def results(cli, model, path, *words):
    status, _, errors = cli(
        "predict", *model, "--test_path", path, "--prediction_path", "o.jsonl", *words
    )
    assert status == 0, errors
    return [json.loads(line)["label"] for line in Path("o.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "content", "filled"),
    [
        ("a.txt", "good\rfilm\nbad\n", [1, 1]),
        ("a.txt", "Words\n\nbad\n", [1, 0, 1]),
        ("stdin", 'id,text\n1,"good, film"\n2,\n,\n3,bad\n', [1, 0, 0, 1]),
        ("a.csv", 'text\ngood\n\nbad\n""\n', [1, 0, 1, 0]),
        ("a.tsv", "id\ttext\n1\t \n\n2\tbad\n", [0, 1]),
        ("a.jsonl", '{"text": null}\n{"text": "bad"}\n{"id": 3}\n{"text": NaN}\n', [0, 1, 0, 0]),
    ],
)
def test_each_row_gets_a_result(models, cli, name, content, filled):
    labels = results(cli, models["cls"], write(name, content))
    assert [label is not None for label in labels] == filled


@pytest.mark.parametrize(
    ("name", "content", "flag", "rows"),
    [
        ("a.csv", "review\ngood\nbad\n", ["--text_field", "review"], 2),
        ("a.tsv", "review\ngood\nbad\n", ["--corpus_format", "text"], 3),
        ("a.txt", "text_a\ngood\n", ["--text_field", "text_a"], 1),
        ("stdin", "id,review\n1,good\n", ["--text_field", "review"], 1),
        ("stdin", '{"text": "good"}\n', ["--corpus_format", "jsonl"], 1),
        ("stdin", "2\tgood\n0\tbad\n", ["--text_field", "2"], 2),
    ],
)
def test_a_first_line_that_may_be_a_header_needs_a_flag(models, cli, name, content, flag, rows):
    status, _, errors = cli("predict", *models["cls"], "--test_path", write(name, content))
    assert (status, flag[0] in errors) == (2, True)
    assert len(results(cli, models["cls"], name, *flag)) == rows


def test_commas_do_not_make_a_txt_file_a_table(models, cli):
    assert len(results(cli, models["cls"], write("a.txt", "Thanks,John\ngood,bad\n"))) == 2
    status, _, errors = cli("predict", *models["cls"], "--test_path", write("a.txt", "Nice,text\n"))
    assert (status, "--corpus_format csv" in errors) == (2, True)


def test_prediction_reads_the_column_that_training_read(cli):
    table = write("a.csv", "source,text,target\n" + "good,,film\n" * 4)
    uer.preprocess(corpus_path=table, target="s2s")
    train("dataset.pt", total_steps=1)
    assert None not in results(cli, ["--load_model_path", "model.bin"], table)


@pytest.mark.parametrize("header", ["", "label\tsentence\n"], ids=["no header", "another name"])
def test_evaluate_demands_only_the_columns_that_were_typed(header):
    rows = "yes\tgood film\nno\tbad\n" * 4
    uer.preprocess(corpus_path=write("a.tsv", header + rows), target="cls")
    wanted = train("dataset.pt", total_steps=1).evaluate("dataset.pt")
    for content in (header + rows, "label\ttext\n" + rows):
        assert uer.evaluate("model.bin", corpus_path=write("b.tsv", content)) == wanted


def test_a_second_text_is_read_only_where_it_is_wanted(models, cli):
    pairs = ["--test_path", write("a.csv", "sentence1,sentence2\ngood,bad film\n")]
    alone = cli("predict", "good", *models["cls"], "--output_prob")[1]
    assert cli("predict", *pairs, *models["cls"], "--output_prob")[1] == alone
    cli("embed", *pairs, *models["mlm"], "--text_field", "sentence1", "--prediction_path", "v.npy")
    np.testing.assert_array_equal(np.load("v.npy"), uer.embed(models["mlm"][1], ["good"]))


def test_a_number_keeps_its_digits():
    assert float([*table_lines([{"label": 1234567.0}], ".tsv")][1]) == 1234567


def test_a_list_of_words_gets_a_tag_for_each(models, cli):
    rows = (["bo", "New York", "left"], [], [" ", "a\xa0b"])
    path = write("a.jsonl", "\n".join(json.dumps({"tokens": words}) for words in rows))
    assert [*map(len, results(cli, models["ner"], path))] == [3, 0, 2]


def test_every_command_keeps_an_empty_row_and_counts_it(models, cli):
    texts = ["--test_path", write("a.csv", "id,text\n1,\n2,good [MASK]\n3,\n")]
    with pytest.warns(match="empty result: 2"):
        cli("embed", *models["cls"], *texts, "--prediction_path", "v.npy")
    assert np.load("v.npy").any(1).tolist() == [0, 1, 0]
    for verb, target in (("generate", "lm"), ("fill-mask", "mlm")):
        assert [*map(bool, cli(verb, *models[target], *texts)[1].splitlines())] == [0, 1, 0]
    table = cli("predict", *models["cls"], *texts, "--output_prob")[1].splitlines()
    assert (table[0], table[1], len(table)) == ("label\tprob_no\tprob_yes", "\t\t", 4)


@pytest.mark.parametrize(
    ("verb", "target", "unusable", "cause"),
    [("generate", "lm", "film " * 600, "positions"), ("fill-mask", "mlm", "good", "to fill")],
    ids=["too long", "no mask"],
)
def test_one_unusable_prompt_does_not_stop_the_others(models, cli, verb, target, unusable, cause):
    rows = write("a.txt", f"good [MASK]\n{unusable}\n[MASK] film\n")
    with pytest.warns(match="empty result: 1"), pytest.warns(match=f"Text 2 .*{cause}"):
        lines = cli(verb, *models[target], "--test_path", rows)[1].splitlines()
    assert [*map(bool, lines)] == [True, False, True]
    status, _, errors = cli(verb, *models[target], "--test_path", write("a.txt", unusable))
    assert (status, cause in errors) == (2, True)


def test_the_output_has_the_format_of_its_name_or_is_refused(models, cli):
    def run(verb, name):
        return cli(verb, "good", "bad", *models["cls"], "--prediction_path", name)[0]

    assert [run("predict", name) for name in ("o.csv.gz", "o.json", "o.out")] == [0, 0, 0]
    table = Path("o.out").read_text()
    assert gzip.decompress(Path("o.csv.gz").read_bytes()).decode() == table
    assert [row["label"] for row in json.loads(Path("o.json").read_text())] == table.split()[1:]
    refused = {"o.parquet": "predict", "o.npy": "predict", "o.csv": "embed", "o.npy.gz": "embed"}
    assert {(run(verb, name), Path(name).exists()) for name, verb in refused.items()} == {
        (2, False)
    }


def test_a_label_stays_text_and_one_cell():
    labels = ['"open', "=HYPERLINK(1)", "a\tb\n\x1b", None, 'say "a"', "-1"]
    lines = table_lines(({"label": label} for label in labels), ".tsv")
    cells = [row["label"] for row in csv.DictReader(lines, delimiter="\t")]
    assert cells == ['"open', "'=HYPERLINK(1)", "a\\tb\\n\\x1b", "", 'say "a"', "-1"]


def test_the_summary_and_the_plan_say_what_was_read(cli):
    corpus = flags(corpus_path=write("a.tsv", ROWS), target="cls")
    outputs = [
        cli("preprocess", *corpus)[1],
        cli("inspect", "dataset.pt", "--examples", 3)[1],
        cli("pretrain", *corpus, *flags(**TINY, total_steps=1))[1],
    ]
    said = {
        "format tsv",
        "columns label, text",
        "unused id",
        "label 2 values: \\x1b[2Jyes (1), no (2)",
    }
    for output in outputs:
        assert said <= {" ".join(line.split()) for line in output.splitlines()}
        assert "\x1b" not in output
    write("a.conll", "unbreakable B-X\nb O\n\nc O\n")
    assert "B-X (1), O (2)" in cli("preprocess", "--corpus_path", "a.conll", "--target", "ner")[1]


def test_a_run_inside_its_corpus_folder_does_not_read_itself(cli):
    write("c/a.txt", SAMPLES["documents"].read_text())
    run = flags(**TINY, corpus_path="c", output_model_path="c/out/m.bin", save_checkpoint_steps=1)
    assert cli("pretrain", *run, "--total_steps", 2)[0] == 0
    stamp = Path("c/out/m.bin.dataset.pt").stat().st_mtime_ns
    assert "already finished" in cli("pretrain", *run, "--total_steps", 2)[1]
    assert Path("c/out/m.bin.dataset.pt").stat().st_mtime_ns == stamp
