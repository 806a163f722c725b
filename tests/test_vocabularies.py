import shlex
from pathlib import Path

import pytest
import torch

import uer
from tests.support import SAMPLES, SPECIAL, train, weights, write

FILES = {"bert": "vocab.txt", "bpe": "tokenizer.json", "sentencepiece": "spm.model"}
NEW_TEXT = "quarks quickly quiver; zygotes fizz\n" * 30


def flags_in(report):
    words = shlex.split(report.rpartition("use it with")[2])
    return {name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)}


@pytest.mark.parametrize("kind", FILES)
def test_a_model_continued_on_an_extended_vocabulary_keeps_its_vectors(kind):
    corpus = [SAMPLES["documents"]]
    learned = flags_in(
        uer.vocab(corpus_path=corpus, tokenizer=kind, vocab_size=300, output_path=FILES[kind])
    )
    old = uer.preprocess(corpus_path=corpus, dataset_path="old.pt", **learned).schema.tokenizer
    train("old.pt", "old.bin", target="mlm")

    corpus.append(write("new.txt", NEW_TEXT))
    report = uer.vocab(
        corpus_path=corpus[1], extend_by=12, output_path=f"more-{FILES[kind]}", **learned
    )
    new = uer.preprocess(
        corpus_path=corpus, dataset_path="new.pt", **flags_in(report)
    ).schema.tokenizer
    assert new.pieces[: len(old)] == old.pieces
    assert len(old) < len(new) <= len(old) + 12
    assert new.encode(NEW_TEXT[:35]) != old.encode(NEW_TEXT[:35])

    train("new.pt", "new.bin", pretrained_model_path="old.bin", learning_rate=0)
    for name in ("encoder.embedding.word.weight", "loss.mlm.head.bias"):
        assert torch.equal(weights("new.bin")[name][: len(old)], weights("old.bin")[name])


def test_vectors_follow_their_tokens_when_ids_move():
    for name, words in (("old", "abcd"), ("new", "edcba")):
        vocabulary = write(f"{name}.txt", "\n".join([*SPECIAL, *words]))
        uer.preprocess(["a b c d"], vocab_path=vocabulary, dataset_path=f"{name}.pt")
    train("old.pt", "old.bin", target="mlm")
    train("new.pt", "new.bin", pretrained_model_path="old.bin", learning_rate=0)
    old, new = (weights(f"{name}.bin")["encoder.embedding.word.weight"] for name in ("old", "new"))
    assert torch.equal(new[6:].flip(0), old[5:])
    with pytest.raises(uer.UerError, match="another tokenizer"):
        train("old.pt", "back.bin", pretrained_model_path="new.bin")


def test_merging_and_coverage():
    first, second = (write(f"{w}.txt", "\n".join([*SPECIAL, *w])) for w in ("ab", "cb"))
    corpus = write("corpus.txt", "a b c d\n")
    report = uer.vocab(vocab_path=first, merge_with=second, corpus_path=corpus, output_path="v.txt")
    assert Path("v.txt").read_text().split() == [*SPECIAL, "a", "b", "c"]
    assert "25.000%" in report
    assert "50.000%" in uer.vocab(vocab_path=first, corpus_path=corpus)
    with pytest.raises(uer.UerError, match="exists and differs"):
        uer.vocab(vocab_path=second, merge_with=first, output_path="v.txt")


KOREAN = "나는 학교에 간다\n오늘 날씨가 좋다\n" * 5


@pytest.mark.parametrize(
    "flags",
    [{}, {"do_lower_case": False}, {"split_digits": True, "space_token": True}]
    + [{"tokenizer": kind} for kind in ("char", "space")],
    ids=str,
)
@pytest.mark.parametrize("text", [KOREAN, "plain words 12\n" * 5], ids=["korean", "ascii"])
def test_a_written_vocabulary_reads_back_as_it_was_learned(text, flags):
    corpus = write("corpus.txt", text)
    uer.vocab(corpus_path=corpus, output_path="v.txt", **flags)
    learned = uer.preprocess(corpus_path=corpus, **flags).schema.tokenizer
    read = uer.preprocess(corpus_path=corpus, vocab_path="v.txt").schema.tokenizer
    assert read.fingerprint == learned.fingerprint


def test_a_vocabulary_alone_keeps_its_entries_reachable():
    uer.vocab(corpus_path=write("corpus.txt", KOREAN), output_path="v.txt")
    alone = write("alone.txt", Path("v.txt").read_bytes())
    assert uer.preprocess(corpus_path="corpus.txt", vocab_path=alone).summary["unknown_rate"] == 0


def test_recorded_settings_yield_to_flags_and_lapse_with_their_vocabulary():
    uer.vocab(corpus_path=write("corpus.txt", "a b\n"), output_path="v.txt", do_lower_case=False)
    assert ", cased" in uer.vocab(vocab_path="v.txt")
    assert "lower-cased" in uer.vocab(vocab_path="v.txt", do_lower_case=True)
    assert "lower-cased" in uer.vocab(vocab_path=write("v.txt", "\n".join([*SPECIAL, "z"])))
