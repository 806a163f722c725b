import bz2
import gzip
import json
import lzma
import zipfile
from pathlib import Path

import pyarrow.parquet
import pytest

import uer
from tests.support import SPECIAL, write
from uer.corpus.documents import split_sentences
from uer.text import files

DOCUMENTS = [["a b", "c, d"], ["é f"], ['g "h"', "i", "j"]]
CLEAN = "\n\n".join(map("\n".join, DOCUMENTS)) + "\n"
ROWS = [("yes", "a, b"), ("no", 'c "d"'), ("yes", "é; f"), ("no", '"g" h')]
TSV = "".join(f"{label}\t{text}\n" for label, text in ROWS)


def read(corpus, **typed):
    vocabulary = write("vocab.txt", "\n".join([*SPECIAL, *'abcdéfghij,;"']))
    return uer.preprocess(corpus_path=corpus, vocab_path=vocabulary, **typed)


def contents(dataset):
    pieces = dataset.schema.tokenizer.pieces
    return [
        ["".join(pieces[i] for i in dataset.ids(text)) for text in dataset.texts(record)]
        for record in range(len(dataset.records))
    ]


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def test_the_clean_files_give_what_they_hold():
    assert contents(read(write("c.txt", CLEAN))) == [["ab", "c,d"], ["éf"], ['g"h"', "i", "j"]]
    labelled = read(write("c.tsv", TSV), target="cls")
    assert contents(labelled) == [["a,b"], ['c"d"'], ["é;f"], ['"g"h']]
    names = labelled.schema.names["label"]
    assert [names[labelled.label("label", row)] for row in range(4)] == ["yes", "no", "yes", "no"]


JSON_LINES = "".join(json.dumps({"id": 1, "Text": "\n\n".join(d)}) + "\n\n" for d in DOCUMENTS)
DOCUMENT_FORMS = {
    "bom.txt": "\ufeff" + CLEAN,
    "crlf.txt": CLEAN.replace("\n", "\r\n"),
    "cr.txt": CLEAN.replace("\n", "\r"),
    "no-final-newline.txt": CLEAN[:-1],
    "blank-runs.txt": "\n \n" + CLEAN.replace("\n\n", "\n\t\n\u3000\n\n") + "\n\n",
    "padded.txt": CLEAN.replace("\n", " \n "),
    "c.txt.gz": gzip.compress(CLEAN.encode()),
    "c.bz2": bz2.compress(CLEAN.encode()),
    "C.TXT.XZ": lzma.compress(CLEAN.encode()),
    "c.jsonl": JSON_LINES,
    "lists.json.gz": gzip.compress("\n".join(json.dumps({"text": d}) for d in DOCUMENTS).encode()),
    "c.csv": "id,text\n" + "".join("1," + quoted("\n".join(d)) + "\n" for d in DOCUMENTS),
}
LABELLED_FORMS = {
    "header.tsv": "\ufeffLabel\tText_A\r\n" + TSV.replace("\n", "\r\n"),
    "swapped.tsv": "sentence\tid\tLABEL\n" + "".join(f"{t}\t7\t{label}\n" for label, t in ROWS),
    "empty-rows.txt": "\n\t\n" + TSV.replace("\n", "\n\t\n\n"),
    "trailing-tabs.tsv": TSV.replace("\n", "\t\t\n"),
    "spreadsheet.tsv": "".join(
        f"{label}\t{quoted(t) if chr(34) in t else t}\n" for label, t in ROWS
    ),
    "all-quoted.tsv": '"label"\t"text"\n'
    + "".join(f'"{label}"\t{quoted(t)}\n' for label, t in ROWS),
    "commas.csv": "".join(f"{label}, {quoted(t)}\n" for label, t in ROWS),
    "semicolons.csv": "text;label\n;\n" + "".join(f"{quoted(t)};{label}\n" for label, t in ROWS),
    "rows.jsonl": "".join(json.dumps({"text": t, "label": label}) + "\n" for label, t in ROWS),
}


@pytest.mark.parametrize("name", DOCUMENT_FORMS)
def test_ordinary_variation_of_documents(name):
    assert (
        read(write(name, DOCUMENT_FORMS[name])).fingerprint == read(write("c", CLEAN)).fingerprint
    )


@pytest.mark.parametrize("name", LABELLED_FORMS)
def test_ordinary_variation_of_tables(name):
    varied = read(write(name, LABELLED_FORMS[name]), target="cls")
    assert varied.fingerprint == read(write("c", TSV), target="cls").fingerprint


def test_folders_globs_archives_parquet_and_iterables():
    clean = read(write("c", CLEAN)).fingerprint
    parts = [write(f"in/{n // 2}/{n}.txt", "\n".join(d)) for n, d in enumerate(DOCUMENTS)]
    write("in/.DS_Store", b"\xff\x00")
    with zipfile.ZipFile("c.zip", "w") as archive:
        archive.writestr("__MACOSX/._0.txt", b"\xff")
        for part in reversed(parts):
            archive.writestr(f"{part}.gz", gzip.compress(part.read_bytes()))
    table = pyarrow.table({"body": ["\n".join(d) for d in DOCUMENTS], "n": [1, 2, 3]})
    pyarrow.parquet.write_table(table, "c.parquet")
    for corpus in (parts, "in", "in/**/*.txt", "in/**", "c.zip"):
        assert read(corpus).fingerprint == clean
    assert read("c.parquet", text_field="Body").fingerprint == clean
    assert uer.preprocess(iter(DOCUMENTS), vocab_path="vocab.txt").fingerprint == clean


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252", "gb18030"])
def test_other_encodings_need_their_flag(encoding):
    corpus = write("other.txt", CLEAN.encode(encoding))
    line = 1 if "16" in encoding else 4
    with pytest.raises(uer.UerError, match=rf"other\.txt, line {line}: .*--encoding"):
        read(corpus)
    assert read(corpus, encoding=encoding).fingerprint == read(write("c", CLEAN)).fingerprint


@pytest.mark.parametrize(
    ("name", "content", "target", "message"),
    [
        ("a.tsv", TSV + "no tab\n", "cls", "line 5: expected tab-separated"),
        ("a.tsv", TSV + "no\ta\tb\tc\n", "cls", "line 5: expected tab-separated"),
        ("a.tsv", TSV + "\ta\n", "cls", "line 5: the label is empty"),
        ("a.tsv", "a\tb\nc\t \n", "s2s", "line 2: the target is empty"),
        ("a.tsv", "1.5\ta\n2,5\tb\n", "regression", "line 2: the label '2,5' is not a number"),
        ("a.tsv", "a b\tO O\na b\tO\n", "ner", "line 2: 1 tags for 2 words"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "mlm", "line 2: not a usable JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "mlm", "line 2: .*--text_field"),
        ("a.jsonl", '{"text": "a"}\n{"text": "\\ud83d"}\n', "mlm", "line 2: not a usable JSON"),
        ("a.txt", b"a\n\xff\n", "mlm", "line 2: not utf-8"),
    ],
)
def test_a_bad_record_is_named_or_counted(name, content, target, message):
    with pytest.raises(uer.UerError, match=f"{name}, {message}"):
        read(write(name, content), target=target)
    assert not Path("dataset.pt").exists()
    assert read(name, target=target, skip_bad_records=True).summary["left_out"] == {
        "bad records": 1
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "label\tbody\n" + TSV, "line 1: .*no header named 'text'.*--text_field"),
        ("a.tsv", "mood\treview\n" + TSV, "line 1: .*looks like a header"),
        ("a.tsv", "\nmood\treview\n" + TSV, "line 2: .*looks like a header"),
        ("a.tsv", "label\ttext\ttext\n", "two columns"),
        ("a.csv", 'yes,"a\nno,b\n', "cannot be read"),
        ("a.csv", "yes,a\nno,b\nyes,a, b\n", "line 3: .*quot"),
        ("a.gz", gzip.compress(TSV.encode(), mtime=0)[:-9], "cannot be read"),
        ("a.zip", b"not a zip", "cannot be read"),
        ("a.parquet", b"not parquet", "cannot be read"),
    ],
)
def test_an_unclear_file_is_refused(name, content, message):
    with pytest.raises(uer.UerError, match=message):
        read(write(name, content), target="cls")


def test_an_endless_line_is_refused_without_reading_it_all():
    with gzip.open("long.gz", "wb", compresslevel=1) as file:
        file.write(b"a\n" + b"a " * (files.MAX_LINE_CHARACTERS // 2 + 2**18))
    write("long.gz", Path("long.gz").read_bytes()[:-100])  # Reading to the end would fail.
    with pytest.raises(uer.UerError, match="line 2: longer than the limit"):
        read("long.gz")


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. J. R. Smith paid $3.50 in the U.S. market.", " Really?!", ' "Yes."', " It ends"],
        ["他说：“好。”", "真的吗？", "是的"],
        ["all in lower case.", " it still splits."],
    ],
)
def test_sentence_splitting(sentences):
    assert [part for part in split_sentences("".join(sentences)) if part] == sentences


def test_split_sentences_makes_each_line_a_document():
    dataset = read(write("c.txt", "a b! c\nd\n"), split_sentences=True)
    assert contents(dataset) == [["ab[UNK]", "c"], ["d"]]
