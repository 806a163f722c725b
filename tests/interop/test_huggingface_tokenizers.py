"""Tokenizers are the same when they give the same ids, in whatever files they came."""

import json
import os
from pathlib import Path

import pytest
import tokenizers
import transformers as hf

from uer import UerError
from uer.settings import Settings
from uer.text.choice import TokenizerChoice

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cafe", "the", "##s", "北", "京", "##京"]
TEXT = "The Café cafes 北京 <new> the"


def tokenizer(**flags):
    return TokenizerChoice.of(Settings(flags)).build(())


def bert_folder(folder, pieces=PIECES, **config):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    config = {"tokenizer_class": "BertTokenizer"} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def resaved(folder, destination):
    hf.AutoTokenizer.from_pretrained(folder).save_pretrained(destination)
    return tokenizer(tokenizer_path=destination / "tokenizer.json")


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"do_lower_case": False},
        {"strip_accents": False},
        {"tokenize_chinese_chars": False},
        {"added_tokens_decoder": {"11": {"content": "<new>", "special": False}}},
    ],
)
def test_a_folder_with_only_a_vocabulary(tmp_path, config):
    ours = tokenizer(tokenizer_path=bert_folder(tmp_path, **config))
    assert ours.encode(TEXT) == hf.AutoTokenizer.from_pretrained(tmp_path)(TEXT).input_ids[1:-1]
    assert ours.fingerprint == resaved(tmp_path, tmp_path / "json").fingerprint
    plain = tokenizer(vocab_path=tmp_path / "vocab.txt")
    assert (ours.fingerprint == plain.fingerprint) == (ours.encode(TEXT) == plain.encode(TEXT))
    assert (ours.fingerprint == plain.fingerprint) == (not config)


def test_a_vocabulary_that_needs_other_code_is_refused(tmp_path):
    with pytest.raises(UerError, match="BertJapaneseTokenizer"):
        tokenizer(tokenizer_path=bert_folder(tmp_path, tokenizer_class="BertJapaneseTokenizer"))


def test_a_larger_vocabulary_extends_a_tokenizer_json(tmp_path):
    published = resaved(bert_folder(tmp_path / "a"), tmp_path / "json")
    larger = bert_folder(tmp_path / "b", [*PIECES, "dog"]) / "vocab.txt"
    assert tokenizer(vocab_path=larger).extends(published)
    assert tokenizer(vocab_path=larger).fingerprint != published.fingerprint
    assert not tokenizer(vocab_path=larger, do_lower_case=False).extends(published)
    assert not published.extends(tokenizer(vocab_path=larger))


def test_byte_level_files_and_their_merges(tmp_path):
    backend = tokenizers.implementations.ByteLevelBPETokenizer()
    backend.train_from_iterator(
        [TEXT] * 3, 300, special_tokens=["<|endoftext|>"], show_progress=False
    )
    vocabulary, merges = backend.save_model(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    published = resaved(tmp_path, tmp_path / "json")
    assert published.encode(TEXT) == hf.AutoTokenizer.from_pretrained(tmp_path)(TEXT).input_ids
    assert tokenizer(tokenizer_path=tmp_path).fingerprint == published.fingerprint
    assert tokenizer(vocab_path=vocabulary, merges_path=merges).fingerprint == published.fingerprint

    Path(merges).write_text("".join(Path(merges).read_text().splitlines(keepends=True)[:-1]))
    fewer = tokenizer(vocab_path=vocabulary, merges_path=merges)
    assert fewer.encode(TEXT) != published.encode(TEXT)
    assert fewer.fingerprint != published.fingerprint and not fewer.extends(published)


@pytest.mark.skipif("UER_TEST_DATA" not in os.environ, reason="needs UER_TEST_DATA")
def test_googles_vocabulary_is_its_models_tokenizer(tmp_path):
    path = Path(os.environ["UER_TEST_DATA"], "vocab/google_uncased_en_vocab.txt")
    folder = bert_folder(tmp_path, path.read_text().splitlines())
    assert tokenizer(vocab_path=path).fingerprint == resaved(folder, tmp_path / "json").fingerprint


def flan_like():
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁a", "▁b", "a", "b", ".", "'s", "<extra_id_0>"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 2))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens([*pieces[:3], pieces[-1]])
    return backend, {"extra_ids": 1, "clean_up_tokenization_spaces": True}


def smollm_like():
    backend = tokenizers.implementations.ByteLevelBPETokenizer()
    backend.train_from_iterator(["a   b"] * 3, 300, special_tokens=["<|endoftext|>"])
    steps = [tokenizers.pre_tokenizers.Digits(True), backend.pre_tokenizer]
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
    return backend, {}


def llama_like():
    pieces = ["<unk>", "<s>", "</s>", "▁", "a", "b", "▁a", ".", "1", "'", "s"]
    ids = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [("▁", "a")], byte_fallback=True))
    steps = [tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")]
    backend.normalizer = tokenizers.normalizers.Sequence(steps)
    backend.add_special_tokens(pieces[:3])
    return backend, {"legacy": False}


@pytest.mark.parametrize(
    ("kind", "make"), [("T5", flan_like), ("GPT2", smollm_like), ("Llama", llama_like)]
)
def test_a_tokenizers_class_overrules_its_file_as_in_transformers(tmp_path, kind, make):
    backend, config = make()
    backend.save(str(tmp_path / "tokenizer.json"))
    config["tokenizer_class"] = f"{kind}Tokenizer"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    ours, theirs = tokenizer(tokenizer_path=tmp_path), hf.AutoTokenizer.from_pretrained(tmp_path)
    texts = [" a b ", "a </s>a", "a  1", "a . b 's"]
    wanted = theirs(texts, add_special_tokens=False).input_ids
    assert ours.encode_verbatim(texts) == wanted != [backend.encode(text).ids for text in texts]
    assert kind != "T5" or ours.decode(wanted[-1]) == theirs.decode(wanted[-1]) == "a. b's"


def save(folder, backend, model_type, **config):
    backend.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return tokenizer(tokenizer_path=folder), hf.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
def test_spaces_around_markers_are_read_and_written_as_in_transformers(tmp_path, model_type):
    backend, steps = llama_like()[0], tokenizers.decoders
    backend.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    ours, theirs = save(
        tmp_path, backend, model_type, tokenizer_class="LlamaTokenizer", legacy=False
    )
    for text in (" a", "a</s> b", "<s> a</s>b"):
        ids = theirs(text, add_special_tokens=False).input_ids
        assert (ours.encode(text, markers=True), ours.decode(ids, exact=True)) == (
            ids,
            theirs.decode(ids),
        )


def test_only_declared_tokens_are_special_and_the_config_may_declare_more(tmp_path):
    """As in Qwen's files."""
    pieces = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<unk>", "<s>"]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({p: i for i, p in enumerate(pieces)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.add_special_tokens(["<|endoftext|>"])
    added = {
        "258": {"content": "<|endoftext|>", "special": True},
        "259": {"content": "<think>", "special": False},
    }
    roles = {"bos_token": None, "unk_token": None, "eos_token": "<|endoftext|>"}
    ours, theirs = save(
        tmp_path,
        backend,
        "qwen3",
        tokenizer_class="Qwen2Tokenizer",
        added_tokens_decoder=added,
        **roles,
    )
    texts = ["a <unk> b", "<s>x", "<think>a<|endoftext|>"]
    assert ours.encode_verbatim(texts) == theirs(texts).input_ids
    assert (ours.special, len(ours)) == ({"cls": 258, "sep": 258}, len(theirs))
