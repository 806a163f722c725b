import numpy as np
import pytest
import sentencepiece
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import uer
from tests.support import SAMPLES, SPECIAL, shared, write
from uer.settings import Settings
from uer.text import wordpiece_cache
from uer.text.choice import TokenizerChoice
from uer.text.segmentation import ChineseSegmenter

CHINESE = [
    "我们喜欢学习自然语言处理，因为这个问题非常有趣。",
    "今天的天气很好，大家一起去公园散步。",
]
LINES = [
    *filter(None, SAMPLES["documents"].read_text().split("\n")),
    *CHINESE * 9,
    "Café ΟΔΟΣ İ 12.5",
]
AWKWARD = "aAé \t\n,.;()'-#[]\u0301\u0323我们\u3400\uf900，Σİ\x00\x1c\x85\u200b\u2028\u3000\ufffd😀"
WORDS = st.sampled_from(["[MASK]", "[SEP]", "<s>", "<mask>", "##s", "The", " river", "x" * 101])
TEXT = st.lists(st.one_of(st.text(AWKWARD), st.text(), WORDS), max_size=6).map("".join)
KINDS = ["bert", "bpe", "sentencepiece", "char", "space"]


def build(sample=LINES, **typed):
    return TokenizerChoice.of(Settings(typed)).build(sample)


def split(encoded):
    return [part.tolist() for part in np.split(encoded.ids, encoded.lengths.cumsum()[:-1])]


def reference(vocabulary, **options):
    """The library's own BERT tokenizer, for which a spelled-out special token is text."""
    built = tokenizers.BertWordPieceTokenizer(vocabulary, **options)._tokenizer
    built.encode_special_tokens = True
    return lambda lines: [e.ids for e in built.encode_batch_fast(lines, add_special_tokens=False)]


@pytest.fixture(scope="module")
def learned():
    return {kind: build(tokenizer=kind, vocab_size=600) for kind in KINDS}


@pytest.fixture(scope="module", params=[(True, True), (True, False), (False, False), (False, True)])
def wordpiece(request):
    lower, strip = request.param
    ours = build([*LINES, AWKWARD], do_lower_case=lower, strip_accents=strip)
    return ours, reference(ours.piece_ids, lowercase=lower, strip_accents=strip)


@settings(max_examples=150)
@given(lines=st.lists(TEXT, min_size=1, max_size=4))
def test_cached_wordpiece_equals_the_library(wordpiece, lines):
    ours, theirs = wordpiece
    encoded = ours.encode_lines(lines)
    assert split(encoded) == theirs(lines)
    # Only a run of Han characters is joined into fewer words than the library finds.
    plain = ours.tokenize_plainly(lines)
    assert not (encoded.word_starts & ~plain.word_starts).any()
    joined = {ours.pieces[i] for i in encoded.ids[plain.word_starts & ~encoded.word_starts]}
    assert all(piece == "[UNK]" or "\u3400" <= piece <= "\u9fff" for piece in joined)


def test_a_full_cache_is_emptied_without_harm(monkeypatch):
    monkeypatch.setattr(wordpiece_cache, "MAX_CACHED_BYTES", 2000)
    ours = build()
    assert [ours.encode(line) for line in LINES] == reference(ours.piece_ids, strip_accents=False)(
        LINES
    )
    assert len(ours._cache.numbers) < 100


@pytest.mark.parametrize("vocabulary", ["google_uncased_en_vocab.txt", "google_zh_vocab.txt"])
def test_ids_equal_the_library_on_every_public_corpus(vocabulary):
    path = shared("vocab") / vocabulary
    ids = {piece: n for n, piece in enumerate(path.read_bytes().decode().split("\n")[:-1])}
    ours, theirs = build(vocab_path=path), reference(ids)
    assert len(ours) == len(ids)
    for file in sorted(shared("corpora").iterdir()):
        lines = file.read_bytes().decode().split("\n")
        lines = lines[:: 10 if "zh_vocab" in vocabulary and len(lines) > 50_000 else 1]
        assert split(ours.encode_lines(lines)) == theirs(lines), file


@given(line=TEXT)
def test_other_tokenizers_equal_their_libraries(learned, line):
    bpe, pieces = learned["bpe"], learned["sentencepiece"]
    assert bpe.detokenize(split(bpe.encode_lines([line]))[0]) == line
    processor = sentencepiece.SentencePieceProcessor(model_proto=pieces.model)
    assert split(pieces.encode_lines([line])) == [processor.encode(line)]
    char = learned["char"]
    assert split(char.encode_lines([line])) == [[char.piece_ids.get(letter, 1) for letter in line]]


@pytest.mark.parametrize("kind", KINDS)
def test_special_tokens_in_a_corpus_stay_text(learned, kind):
    tokenizer = learned[kind]
    ids = set(tokenizer.encode("the [MASK] [SEP] [CLS] [PAD] <s> </s> <mask> sea"))
    assert not ids & {tokenizer.id(role) for role in ("mask", "sep", "cls", "pad")}
    assert tokenizer.id("mask") in tokenizer.encode("the [MASK] sea", markers=True)


@pytest.mark.parametrize("kind", KINDS)
def test_learning_is_reproducible_and_bounded(learned, kind):
    assert build(tokenizer=kind, vocab_size=600).state == learned[kind].state
    assert len(learned[kind]) <= 600


@pytest.mark.parametrize("kind", KINDS)
def test_word_starts_come_from_the_tokenizer(learned, kind):
    tokenizer, words = learned[kind], ["the", "lighthouse", "water", "travel"]
    ids, starts, _ = tokenizer.encode_lines([" ".join(words)])
    parts = np.split(ids, np.flatnonzero(starts)[1:])
    assert [tokenizer.decode(part) for part in parts] == words


@pytest.mark.parametrize("kind", ["bert", "char", "bpe", "sentencepiece"])
def test_chinese_words_start_where_the_segmenter_says(kind):
    rjieba = pytest.importorskip("rjieba")
    # Too small a vocabulary to join any two characters.
    size = {"bpe": 261, "sentencepiece": 45}.get(kind, 200)
    tokenizer = build(CHINESE, tokenizer=kind, vocab_size=size)
    ids, starts, _ = tokenizer.encode_lines(CHINESE[:1])
    segmenter = ChineseSegmenter(tokenizer)
    assert segmenter.is_needed(ids, starts)
    parts = np.split(ids, np.flatnonzero(segmenter.refine(ids, starts))[1:])
    assert [tokenizer.decode(part).replace(",", "，") for part in parts] == rjieba.cut(CHINESE[0])
    assert not segmenter.is_needed(*tokenizer.encode_lines([" ".join(rjieba.cut(CHINESE[0]))])[:2])


@pytest.mark.parametrize("form", ["{}\n", "\ufeff{}\r\n\r\n", "{}"])
def test_vocabulary_files_as_people_save_them(form):
    entries = [*SPECIAL, "a\u2028", "", "b\t17", "c 4"]
    newline = "\r\n" if "\r" in form else "\n"
    tokenizer = build(vocab_path=write("v.txt", form.format(newline.join(entries))))
    assert (tokenizer.encode("b c"), len(tokenizer)) == ([7, 8], 9)


def test_case_and_accents_follow_the_vocabulary_file():
    def pieces(*entries):
        tokenizer = build(vocab_path=write("v.txt", "\n".join([*SPECIAL, *entries])))
        return tokenizer.decode(tokenizer.encode("Été"))

    assert [pieces("ete"), pieces("ete", "été"), pieces("ete", "Été")] == ["ete", "été", "Été"]
    assert build(["हिन्दी भाषा"] * 3).decode(build(["हिन्दी भाषा"] * 3).encode("हिन्दी")) == "हिन्दी"


def test_single_digits_and_a_space_token():
    tokenizer = build([*LINES, "□ 2024 2024 2024"], split_digits=True, space_token=True)
    text = "the sea 2024我们 □"
    ids = tokenizer.encode(text)
    assert [tokenizer.pieces[i] for i in ids] == ["the", " ", "sea", " ", *"2024我们 □"]
    assert tokenizer.decode(ids) == text


def test_a_sentencepiece_model_gains_the_special_tokens_that_it_lacks():
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_prefix="m", vocab_size=200, minloglevel=2
    )
    tokenizer = build(spm_model_path="m.model")
    assert (len(tokenizer), tokenizer.id("cls"), tokenizer.id("mask")) == (202, 1, 201)
    with pytest.raises(uer.UerError, match="not a SentencePiece model"):
        build(spm_model_path="m.vocab")
