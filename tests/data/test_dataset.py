import os
import pickle
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import uer
from tests.support import SAMPLES, SPECIAL, script, shared, start, train, write
from uer.corpus import sampling, tokenizing
from uer.data.dataset import Dataset


def test_the_file_opens_with_torch_alone(documents):
    content = torch.load(documents, mmap=True, weights_only=True)
    tokenizer = Dataset.open(documents).schema.tokenizer
    lines = filter(None, SAMPLES["documents"].read_text().split("\n"))
    assert (content["format"], content["tokens"].dtype) == (2, torch.uint16)
    assert content["tokens"].tolist() == [i for line in lines for i in tokenizer.encode(line)]


def test_a_large_vocabulary_gets_wider_ids():
    vocabulary = write("v.txt", "\n".join(SPECIAL + [f"w{n}" for n in range(70_000)]))
    assert uer.preprocess(["w69999 w0"], vocab_path=vocabulary).tokens.tolist() == [70_004, 5]


def test_real_text_takes_under_two_and_a_half_bytes_a_token():
    vocabulary = shared("vocab/google_uncased_en_vocab.txt")
    dataset = uer.preprocess(corpus_path=shared("corpora/en_docs.train.txt"), vocab_path=vocabulary)
    assert (dataset.summary["records"], dataset.summary["lines"]) == (788, 93_880)
    assert Path("dataset.pt").stat().st_size < 2.5 * dataset.summary["tokens"]


@pytest.mark.parametrize("layout", ["documents", "parallel"])
def test_chunks_and_processes_change_nothing(monkeypatch, layout):
    typed = {"corpus_path": SAMPLES[layout], "layout": layout}
    typed |= {"tgt_tokenizer": "char"} if layout == "parallel" else {}
    uer.preprocess(**typed, dataset_path="one.pt")
    monkeypatch.setattr(tokenizing, "CHUNK_CHARACTERS", 150)
    uer.preprocess(**typed, dataset_path="three.pt", processes_num=3)
    assert Path("one.pt").read_bytes() == Path("three.pt").read_bytes()


def test_each_side_of_a_parallel_corpus_has_its_own_ids():
    dataset = uer.preprocess(corpus_path=SAMPLES["parallel"], target="s2s", tgt_tokenizer="char")
    source, target = map(dataset.ids, dataset.texts(1))
    assert dataset.schema.tokenizer.decode(source) == "the dog is eating."
    assert dataset.schema.target_tokenizer.decode(target) == "Le chien mange."


def test_tags_align_with_tokens():
    vocabulary = write("v.txt", "\n".join([*SPECIAL, "a", "##b", ".", "c"]))
    rows = [{"text": "abb \u200b a.c", "label": "X Y Z"}, {"words": ["c"], "tags": ["Y"]}]
    dataset = uer.preprocess(rows, layout="tagged", vocab_path=vocabulary)
    origin = np.array([-1, *range(8)])
    assert dataset.tags("tag", origin).tolist() == [-1, 0, 0, 0, 1, 2, 2, 2, 1]
    assert dataset.word_starts(origin).tolist() == [1, 1, 0, 0, 1, 1, 0, 0, 1]


def test_a_vocabulary_is_learned_from_all_over_the_corpus(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_CHARACTERS", 4000)
    pieces = uer.preprocess(
        [f"same w{n}" for n in range(2000)], tokenizer="space"
    ).schema.tokenizer.pieces
    numbers = [int(piece[1:]) for piece in pieces[6:]]
    assert 50 < len(numbers) < 100
    assert min(numbers) < 200
    assert max(numbers) > 1800


def test_a_file_larger_than_memory_is_mapped_read_only(documents, monkeypatch):
    wanted, load = torch.load(documents, weights_only=True), torch.load

    def refusing(*args, mmap=False, **options):
        if mmap:
            raise RuntimeError("unable to mmap: Cannot allocate memory (12)")
        return load(*args, **options)

    monkeypatch.setattr(torch, "load", refusing)
    dataset = Dataset.open(documents)
    for name in ("tokens", "line_offsets", "record_offsets"):
        assert getattr(dataset, name).tolist() == wanted[name].tolist()


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("save", [torch.save, lambda x, path: write(path, pickle.dumps(x, 2))])
def test_pickled_code_is_refused_without_running(documents, save):
    save({"format": 1, "kind": "dataset", "tokens": Payload()}, "evil.pt")
    for attempt in (train, uer.load, lambda path: train(documents, pretrained_model_path=path)):
        with pytest.raises(uer.UerError, match="pickled code"):
            attempt("evil.pt")
    assert not Path("ran").exists()


def test_files_of_the_wrong_kind_or_a_newer_format(documents):
    train(documents)
    torch.save(torch.load(documents, weights_only=True) | {"format": 3}, "newer.pt")
    write("cut.pt", Path(documents).read_bytes()[:-50])
    wrong = {"newer.pt": "Upgrade", "model.bin": "is a model", "cut.pt": "damaged"}
    for path, message in (wrong | {SAMPLES["documents"]: "preprocess.py"}).items():
        with pytest.raises(uer.UerError, match=message):
            train(path, "other.bin")
    with pytest.raises(uer.UerError, match="is a dataset, but a model"):
        uer.load(documents)


def test_preprocess_replaces_only_a_dataset():
    corpus = write("corpus.txt", "some text\n")
    with pytest.raises(uer.UerError, match="not replaced"):
        uer.preprocess(["other text"], dataset_path=corpus)
    assert corpus.read_text() == "some text\n"


def test_a_killed_or_failed_preprocess_leaves_the_old_dataset(documents):
    old = write("out/dataset.pt", Path(documents).read_bytes()).read_bytes()
    words = script(
        "preprocess",
        corpus_path="/dev/stdin",
        tokenizer_from=documents,
        dataset_path="out/dataset.pt",
    )
    text = SAMPLES["documents"].read_text()

    killed = start([*words, "--processes_num", "2"], stdin=subprocess.PIPE)
    killed.stdin.write(text * 1500)  # Returns once the workers have taken their first chunks.
    killed.kill()
    killed.communicate(timeout=60)  # Returns once no worker holds the pipes.

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    for copies in (1, 20):  # The limit strikes the dataset, or already the scratch files.
        failed = start(words, stdin=subprocess.PIPE, preexec_fn=limit_files)
        errors = failed.communicate(text * copies)[1]
        assert (failed.returncode, "Cannot write" in errors, "Traceback" in errors) == (
            1,
            True,
            False,
        )
    assert os.listdir("out") == ["dataset.pt"]
    assert Path("out/dataset.pt").read_bytes() == old
