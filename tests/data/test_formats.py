"""Each file is read as what it is, or refused with the true cause."""

import gzip
import io
import json
import os
import random
import tarfile
from pathlib import Path

import fsspec
import pyarrow.parquet
import pytest

import uer
from tests.support import shared, write
from uer.corpus.files import Corpus
from uer.corpus.sources import SourceOptions
from uer.data.findings import what_was_read
from uer.registry import READERS
from uer.settings import Settings
from uer.text import files


def opened(path, layout, **typed):
    settings = Settings(typed | {"corpus_path": path})
    corpus, kind = Corpus(settings.take(SourceOptions)), READERS[layout]
    reader = kind(settings.take(kind.Options))
    return corpus, [line for source in corpus for line in reader.read(source)]


def texts(path, layout="documents", **typed):
    return [line.text for line in opened(path, layout, **typed)[1]]


def labels(path, layout="labelled", **typed):
    return [line.labels["label"] for line in opened(path, layout, **typed)[1] if line.labels]


def tagged(path, **typed):
    return [(line.words, line.tags["tag"]) for line in opened(path, "tagged", **typed)[1]]


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(name, columns, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.table(columns).replace_schema_metadata(metadata), name)
    return name


def tar_of(**members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(f"./data/{name}")
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def packed(name, content):
    with fsspec.open(name, "wb", compression="infer") as file:
        file.write(content)
    return name


SENTENCES = [(["#", "Ana", "left"], ["O", "B-PER", "O"]), (["Oslo", '"'], ["B-LOC", "O"])]


def word_lines(form, before="", between="\n"):
    return before + between.join(
        "".join(
            form.format(word=word, tag=tag, n=n + 1, sentence=sentence) + "\n"
            for n, (word, tag) in enumerate(zip(*pair, strict=True))
        )
        for sentence, pair in enumerate(SENTENCES)
    )


NUMBERED = word_lines("{n}\t{word}\t{tag}\t-", "# sent_id = 1\n", "\n# text = Oslo\n")
WORD_ROWS = word_lines("{sentence}\t{word}\t{tag}", "sentence\tword\ttag\n", "")


@pytest.mark.parametrize(
    ("name", "content", "typed"),
    [
        ("a.conll", word_lines("{word}\t{tag}"), {}),
        ("a.tsv", word_lines("{word}\t{tag}", between="\t\n"), {}),
        ("a.txt", word_lines("{word} {tag}").replace("\n", "\r\n"), {}),
        ("eng.train", word_lines("{word} NN I-NP {tag}", "-DOCSTART- -X- -X- O\n\n"), {}),
        ("a.tsv", word_lines("{tag}\t{word}", "Tag\tToken\n"), {}),
        ("a.iob2", NUMBERED, {"text_field": "2", "label_field": "3"}),
        (
            "a.conllu",
            word_lines("{n}\t{word}\t_\t{tag}" + "\t_" * 6, "1-2\t#Ana" + "\t_" * 8 + "\n"),
            {"text_field": "2", "label_field": "4"},
        ),
        ("a.tsv", WORD_ROWS, {"sentence_field": "sentence"}),
        ("a.tsv", word_lines("{sentence}\t{word}\t{tag}", "sentence\tword\ttag\n"), {}),
        ("a.json", json.dumps([{"tokens": w, "tags": t} for w, t in SENTENCES], indent=1), {}),
    ],
)
def test_the_forms_of_tagged_words(name, content, typed):
    assert tagged(write(name, content), **typed) == SENTENCES


def test_a_published_conll_file():
    sentences = tagged(shared("corpora/wnut17.dev.conll"))
    assert (len(sentences), sum(len(words) for words, _ in sentences)) == (1009, 15733)


def test_a_list_of_words_stays_that_list():
    words, tags = ["bo", "New York", " ", "a\xa0b", ""], ["O", "B-LOC", "O", "O", "O"]
    path = write("a.jsonl", json_lines({"text": "another spelling", "tokens": words, "tags": tags}))
    assert tagged(path) == [(words, tags)]
    assert uer.preprocess(corpus_path=path, target="ner").summary["records"] == 1
    assert tagged(write("a.conll", "New York\tB-LOC\na\xa0b\tO\n"))[0][0] == ["New York", "a\xa0b"]


def test_numbered_classes_get_their_names():
    names, row = ["O", "B-PER", "B-LOC"], {"tokens": ["Bo", "left", "Oslo"], "ner_tags": [1, 0, 2]}
    wanted = [(row["tokens"], ["B-PER", "O", "B-LOC"])]
    assert tagged(write("a.jsonl", json_lines(row)), label_names=names) == wanted
    path = parquet(
        "a.parquet", {k: [v] for k, v in row.items()}, ner_tags={"feature": {"names": names}}
    )
    assert tagged(path) == wanted
    with pytest.raises(uer.UerError, match="'2' is not among the 2 names of --label_names"):
        tagged("a.jsonl", label_names=names[:2])
    path = parquet(
        "b.parquet", {"text": [*"abc"], "label": [1, -1, 0]}, label={"names": ["n", "y"]}
    )
    assert labels(path) == ["y", "n"]
    assert opened(path, "labelled")[0].left_out == {"rows labelled -1": 1}
    assert labels(path, label_names=["1", "2"]) == ["2", "1"]


def test_nested_fields():
    rows = [{"id": 1, "translation": {"en": "yes", "fr": "oui", "de": "ja"}}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet")
    sides = {"source_field": "translation.en", "target_field": "translation.fr"}
    for path in (write("a.jsonl", json_lines(*rows)), "a.parquet"):
        corpus, lines = opened(path, "parallel", **sides)
        assert [line.text for line in lines] == ["yes", "oui"]
        assert corpus.findings["unused"] == "id, translation.de"
        with pytest.raises(uer.UerError, match=r"'translation\.en'.*--source_field"):
            opened(path, "parallel")


def test_a_json_array_is_read_across_blocks(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 7)
    wanted = [f"a ], [ {n}" for n in range(20)]
    assert texts(write("a.json", json.dumps([{"text": text} for text in wanted]))) == wanted


@pytest.mark.parametrize("name", ["a.txt.zst", "a.tar", "a.tar.gz", "a.tar.xz", "a.tar.zst"])
def test_compressed_files_and_archives(name):
    members = {"README.md": b"# Card", "._0": b"\xff", "0": b"a\n", "1.jsonl": b'{"text": "b"}'}
    assert texts(packed(name, tar_of(**members) if "tar" in name else b"a\nb\n")) == ["a", "b"]


NOISE = random.Random(0).randbytes(20_000).replace(b"\0", b"\n")
TAR = tar_of(a=b"a\n", b=b"b\n")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", NOISE, "most of the file"),
        ("a.txt", "a b\nc\n".encode("utf-16"), "--encoding"),
        ("a.txt", gzip.compress(b"a\n", mtime=0), r"gzip.*\.gz"),
        ("a.zst", b"plain text", "cannot be read"),
        ("a.tgz", gzip.compress(TAR, mtime=0)[:-4], "cannot be read"),
        ("a.tar", TAR[:1030] + b"?" + TAR[1031:], "damaged"),
        ("a.jsonl", '{"body": "a"}\n{"body": "b"}\n', "--text_field.*all of the file"),
        ("a.jsonl", '{"text":' + "[" * 100_000 + "]" * 100_000 + "}", "nested too deeply"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}\n', "line 3: .*cut short"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\nsize 9\n", "git lfs pull"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\nsize 9\n", "git lfs pull"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_skipping_never_hides_an_unreadable_file(name, content, cause):
    with pytest.raises(uer.UerError, match=cause):
        texts([write("good.txt", "a\n"), write(name, content)], skip_bad_records=True)


@pytest.mark.parametrize(
    ("name", "content", "layout", "cause"),
    [
        ("a.tsv", WORD_ROWS, "tagged", "one word in each row.*--sentence_field"),
        ("a.iob2", NUMBERED, "tagged", "line 2: .*number with --text_field"),
        ("a.conll", "d1 a O\nd1 b O\n", "tagged", "number with --text_field"),
        ("a.conll", "a O\n", "labelled", "is the label"),
        ("a.txt", "a b c d e f g h i j k\n\nl m\n", "tagged", "expected tab-separated"),
        ("a.conll", "a\tO\nb\n", "tagged", "line 2: expected CoNLL's 2 columns"),
        ("a.csv", "tokens,tags\n\"['a', 'b']\",\"[0, 1]\"\n", "tagged", "list spelled as text"),
        (
            "a.tsv",
            "index\tquestion\tsentence\tlabel\n0\ta\tb\tc\n",
            "labelled",
            "_b_field question",
        ),
        ("a.jsonl", '{"query": "a", "text": "b", "label": 1}', "labelled", "_b_field query"),
        ("a.csv", "0,5;a b\n1,5;c\n", "scored", "'0,5' .*decimal point"),
        ("a.csv", "a,b,0.5\n", "scored", "comes first.*--label_field"),
        ("a.tsv", "1\ta\n1e39\tb\n", "scored", "line 2: .*32 bits"),
        ("a.tsv", "1\ta\n1.0\tb\n", "labelled", "line 2: .*'1' and '1.0'"),
        ("a.tsv", "Pos\ta\npos\tb\n", "labelled", "'Pos' and 'pos'"),
        ("a.tsv", "no\ta\nno.\tb\n", "labelled", "'no' and 'no.'"),
        ("a.tsv", "a\ta\nNaN\tb\n", "labelled", "--drop_labels NaN"),
        ("a.tsv", "a\ta\nNULL\tb\n", "labelled", "--drop_labels NULL"),
        ("a.tsv", "-1\ta\n1\tb\n0\tc\n", "labelled", "--drop_labels -1"),
        ("a.jsonl", '{"text": "a", "label": ["joy", "fear"]}', "labelled", "takes one label"),
        (
            "a.tsv",
            "Reviews\n\nlabel\ttext\n1\ta\n",
            "labelled",
            "above the header, which is line 3",
        ),
        ("a.csv", "Reviews, 2024\nlabel;text\n1;a\n", "labelled", "line 1: .*above the header"),
        ("a.tsv", "label,text\n1,a\n", "labelled", "--corpus_format csv"),
        ("a.tsv", "1,a\n0,b\n", "labelled", "--corpus_format csv"),
        ("part-0", '{"text": "a", "label": 1}', "labelled", "--corpus_format jsonl"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_that_could_mean_two_things_is_refused(name, content, layout, cause):
    with pytest.raises(uer.UerError, match=cause):
        opened(write(name, content), layout)


def test_the_flags_that_refusals_name_decide():
    path = write("a.tsv", "index\tquestion\tsentence\tlabel\n0\ta\tb\tc\n")
    assert texts(path, "labelled", text_b_field="question") == ["b", "a"]
    assert texts(path, "labelled", text_field="sentence") == ["b"]
    numbers = {"text_field": "1", "text_b_field": "2", "label_field": "3"}
    assert labels(write("a.csv", "a,b,1\nc,d,0.5\n"), "scored", **numbers) == [1, 0.5]
    path = write("b.tsv", "label\ttext\n-1\ta\n1\tb\nlabel\ttext\n0\tc\n")
    assert labels(path, drop_labels="-1") == ["1", "0"]
    assert labels(path, "scored", drop_labels="-1") == [1, 0]
    assert labels(path, literal_labels=True) == ["-1", "1", "0"]
    path = write("wiki_00", '<doc id="1">\nA\n\nb\n</doc>\n<doc id="2">\nC\n</doc>\n')
    lines = opened(path, "documents", corpus_format="wiki")[1]
    assert [line[:2] for line in lines] == [("A", True), ("b", False), ("C", True)]


@pytest.mark.parametrize(
    ("content", "format"),
    [
        ('{"id": 1, "text": "a"}\n', "jsonl"),
        ('[\n {\n  "text": "a"}]\n', "jsonl"),
        ('<doc id="1" title="A">\nA\n</doc>\n', "wiki"),
        ("label\ttext_a\n1\ta\n", "tsv"),
        ("id,text\n1,a\n", "csv"),
    ],
)
def test_a_disguised_file_is_not_prose(content, format):
    def check(content, **options):
        texts(write("wiki_00", content), **options)

    with pytest.raises(uer.UerError, match=f"--corpus_format {format};"):
        check(content)
    check(content, corpus_format="text")
    check("Text\n{a} [b], text, c\n")


def test_a_folder_gives_its_data_and_reports_the_rest():
    write("set/README.md", "# Card\n")
    write("set/data/0.jsonl", '{"text": "a", "url": "u"}\n')
    corpus, lines = opened("set", "documents")
    assert [line.text for line in lines] == ["a"]
    assert corpus.findings == {
        "format": "jsonl",
        "columns": "text",
        "unused": "url",
        "not read": "set/README.md",
    }
    assert texts("set/README.md") == ["# Card"]
    os.symlink("gone", Path("set/data/1.jsonl"))
    with pytest.raises(uer.UerError, match=r"1\.jsonl is a link to gone"):
        texts("set")


def test_a_hash_that_opens_a_conll_sentence_is_a_word_and_a_comment_is_not():
    content = "# a small file\n\n# id = 1\n# SYM\n1 NUM\n\n# then another\nGo VERB\n\n# SYM\n"
    dataset = uer.preprocess(corpus_path=write("a.conll", content), target="ner")
    assert dataset.summary["records"] == 3
    assert dict(what_was_read(dataset))["tag"] == "3 values: NUM (1), SYM (2), VERB (1)"


def test_label_names_do_not_drop_a_class_of_minus_one():
    path = write("a.csv", "label,text\n-1,bad\n0,so so\n1,good\n")
    with pytest.raises(uer.UerError, match=r"line 2: .*'-1'.*--drop_labels"):
        uer.preprocess(corpus_path=path, target="cls", label_names=["neg", "neu", "pos"])
