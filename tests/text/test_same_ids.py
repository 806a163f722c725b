"""Any text has the same ids in training, in prediction and through the export."""

import json

import pytest
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import uer
from tests.interop.test_huggingface import build
from tests.support import write
from tests.text.test_tokenizers import AWKWARD, KINDS, LINES, WORDS
from uer.inference.texts import prompts
from uer.text.base import Tokenizer

PIECES = st.one_of(st.text(AWKWARD), st.text(), WORDS, st.sampled_from([" [E1] ", " [SEP] "]))
TEXT = st.lists(PIECES, max_size=5).map("".join)


def declaring(folder, kind):
    """A tokenizer.json with the special token `[E1]`."""
    backend = build(folder, LINES, tokenizer=kind).schema.tokenizer.backend
    backend.add_special_tokens(["[E1]"])
    backend.save(str(folder / "tokenizer.json"))
    return {"tokenizer_path": folder / "tokenizer.json"}


@pytest.fixture(scope="module", params=[*KINDS, "bert [E1]", "bpe [E1]"])
def flags(request, tmp_path_factory):
    kind, *declared = request.param.split()
    return declaring(tmp_path_factory.mktemp("declared"), kind) if declared else {"tokenizer": kind}


def exported(flags, folder, target):
    model = uer.Model(build(folder, LINES, target=[target], max_seq_length=4096, **flags))
    return model._predictor(4096, 1), hf.AutoTokenizer.from_pretrained(model.export(folder).path)


@pytest.fixture(scope="module")
def classifier(flags, tmp_path_factory):
    return exported(flags, tmp_path_factory.mktemp("cls"), "cls")


@pytest.fixture(scope="module")
def mask_filler(flags, tmp_path_factory):
    return exported(flags, tmp_path_factory.mktemp("mlm"), "mlm")


@given(texts=st.lists(TEXT.filter(str.strip), min_size=1, max_size=2))
def test_a_text_or_pair_has_the_same_ids_everywhere(classifier, texts):
    predictor, theirs = classifier
    cells = [text.strip() for text in texts]
    ours = predictor.tokenizer
    trained = uer.Example.framed(ours, *(ours.encode_lines([cell]).ids for cell in cells))
    assert next(predictor.frame([texts])).tokens.tolist() == trained.tokens.tolist()
    assert theirs(*cells).input_ids == trained.tokens.tolist()


@given(text=TEXT)
def test_a_prompt_has_the_same_ids_through_the_export(mask_filler, text):
    predictor, theirs = mask_filler
    wanted = theirs(text.replace("[MASK]", theirs.mask_token)).input_ids
    assert next(prompts([text], predictor, "translate")).tokens.tolist() == wanted


def test_a_declared_token_is_one_token_in_a_dataset_but_not_in_an_older_one(tmp_path):
    corpus = write("rows.jsonl", json.dumps({"text": "[E1] the sea"}))
    dataset = uer.preprocess(corpus_path=corpus, **declaring(tmp_path, "bert"))
    tokenizer = dataset.schema.tokenizer
    assert [tokenizer.pieces[each] for each in dataset.tokens] == ["[E1]", "the", "sea"]
    assert tokenizer.is_special[dataset.tokens[0]]
    state = {k: v for k, v in tokenizer.state.items() if k != "text_spells_other_special"}
    older = Tokenizer.from_state(state)
    assert dataset.tokens[0] not in older.encode("[E1] the sea")
    assert older.fingerprint == tokenizer.fingerprint
