from pathlib import Path

import pytest
import sacrebleu

import uer
from tests.support import ROOT, SPECIAL, train, write


@pytest.fixture
def references(monkeypatch):
    """Those that sacrebleu was last given."""
    given, score = [], sacrebleu.BLEU.corpus_score

    def recording(self, written, references):
        given[:] = references[0]
        return score(self, written, references)

    monkeypatch.setattr(sacrebleu.BLEU, "corpus_score", recording)
    return given


def test_bleu_is_against_the_references_as_written(references):
    rows = [{"source": "a a a", "target": "A Zoë b."}, {"source": "a", "target": "B, a b"}]
    vocabulary = write("v.txt", "\n".join([*SPECIAL, "a", "b", ".", ","]))
    dataset = uer.preprocess(rows, target="s2s", vocab_path=vocabulary).name
    train(dataset, valid_dataset_path=dataset, bleu=True, total_steps=1)
    assert references == ["B, a b", "A Zoë b."]
    assert "no references" not in Path("model.bin.logs/train.log").read_text()


def test_a_dataset_without_references_says_that_its_bleu_is_too_high(references):
    dataset = ROOT / "tests/release/0.1.0/parallel.pt"
    train(dataset, target="s2s", valid_fraction=0.2, bleu=True, total_steps=1)
    assert references
    assert all(references)
    assert "no references as written" in Path("model.bin.logs/train.log").read_text()
