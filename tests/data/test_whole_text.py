"""A joined document has the ids that the tokenizer's own library gives for its whole text."""

import io
import random
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, trainers

import uer
from tests.support import SPECIAL, epoch, write
from uer.corpus import documents, passages, tokenizing
from uer.data.holdout import hold_out

CODE = "def f(x):\n    if x:\n        return 1\n\n    return 2"
WORDS = ["We came in.", "It rained", "x:", "}", "//", "##", "好。", "我们", "é", "🙂", "12", "'s"]
GAPS = [" ", " ", "", "\n", "\n", "\n\n", "\n    ", "  \n\t", "\r\n", "\r", "\u3000\n", "\n \n\n "]
# As in Qwen and Llama 3, punctuation takes the line breaks after it. The slash joins three lines.
SPANNING = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def random_texts(seed, count=60):
    rng = random.Random(seed)
    return [
        rng.choice(GAPS)
        + "".join(rng.choice(WORDS) + rng.choice(GAPS) for _ in range(rng.randint(1, 80)))
        for _ in range(count)
    ]


def library_tokenizer(kind):
    """Flags that name a tokenizer, and its library's own way to encode."""
    if kind == "sentencepiece":
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(random_texts(0)), model_writer=model, vocab_size=330,
            model_type="bpe", byte_fallback=True, normalization_rule_name="identity",
            remove_extra_whitespaces=False, hard_vocab_limit=False, minloglevel=2,
        )  # fmt: skip
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        return {"spm_model_path": write("spm.model", model.getvalue())}, processor.encode
    backend = tokenizers.Tokenizer(models.BPE())
    backend.decoder = decoders.ByteLevel()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=kind == "prefix space")
    if kind == "spanning":
        backend.pre_tokenizer = pre_tokenizers.Sequence([
            pre_tokenizers.Split(Regex(SPANNING), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ])  # fmt: skip
    if kind in ("collapsing", "metaspace"):
        backend.normalizer = normalizers.Replace(Regex(r"\s+"), " ")
    if kind == "metaspace":
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=SPECIAL, show_progress=False)
    backend.train_from_iterator([*random_texts(0), CODE], trainer)
    backend.save("tokenizer.json")
    return {"tokenizer_path": "tokenizer.json"}, lambda text: backend.encode(text).ids


def whole(dataset):
    return [dataset.ids(dataset.document(r)).tolist() for r in range(len(dataset.records))]


def spelled(dataset, spans):
    return [dataset.schema.tokenizer.detokenize(dataset.ids(span).tolist()) for span in spans]


def decoded(dataset):
    return spelled(dataset, map(dataset.document, range(len(dataset.records))))


@pytest.fixture
def short_passages(monkeypatch):
    monkeypatch.setattr(passages, "PASSAGE_CHARACTERS", 90)
    monkeypatch.setattr(passages, "CONTEXT_CHARACTERS", 60)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(
    "kind", ["plain", "prefix space", "spanning", "collapsing", "metaspace", "sentencepiece"]
)
def test_documents_and_lines_have_the_librarys_ids(kind, split, short_passages):
    (flags, encode), texts = library_tokenizer(kind), random_texts(1)
    dataset = uer.preprocess(texts, split_sentences=split, **flags)
    assert whole(dataset) == [*map(encode, texts)]
    for record, text in enumerate(texts):
        lines = text.splitlines()
        lines = [s for line in lines for s in documents.split_sentences(line)] if split else lines
        alone = [dataset.ids(span).tolist() for span in dataset.texts(record)]
        assert alone == [encode(line.strip()) for line in lines if line.strip()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["bpe", "char"])
def test_decoding_a_document_gives_back_its_text(kind, seed, short_passages):
    rng = random.Random(seed)
    noise = [chr(rng.choice([rng.randrange(0x250), rng.randrange(0xD800)])) for _ in range(400)]
    texts = random_texts(seed, 20)
    texts += ["x" + "".join(rng.choices(noise + GAPS * 10, k=200)) for _ in range(20)]
    dataset = uer.preprocess(texts, tokenizer=kind)
    library = tokenizers.Tokenizer.from_str(dataset.schema.tokenizer.state["json"])
    assert whole(dataset) == [library.encode(text).ids for text in texts]
    assert [*map(library.decode, whole(dataset))] == texts
    for record in range(len(texts)):  # Pairs are cut where the lines of the text start.
        shares = spelled(dataset, map(dataset.line, dataset.lines_of(record)))
        assert [share.strip() for share in shares] == spelled(dataset, dataset.texts(record))


def test_a_learned_vocabulary_has_tokens_for_indentation():
    assert "ĊĠĠĠĠĠĠĠ" in uer.preprocess([CODE] * 3, tokenizer="bpe").schema.tokenizer.pieces


def test_a_text_files_documents_end_before_their_last_line_break():
    corpus = write("c.txt", "\n \n  One. Two \r\n\tthree  \n \n\nfour\n")
    assert decoded(uer.preprocess(corpus_path=corpus, tokenizer="bpe")) == [
        "  One. Two \n\tthree  ",
        "four",
    ]
    split = uer.preprocess(corpus_path=corpus, tokenizer="bpe", split_sentences=True)
    assert decoded(split) == ["  One. Two ", "\tthree  ", "four"]
    assert spelled(split, split.texts(0)) == ["One.", "Two"]


def test_examples_join_with_whitespace_and_stand_alone_without():
    flags, encode = library_tokenizer("spanning")
    dataset, last = uer.preprocess([CODE, "We came in.\nIt rained"], **flags), "It rained"

    def rows(**settings):
        examples = epoch(dataset, "lm", seq_length=200, **settings)
        return sorted(example.tokens[1:-1].tolist() for example in examples)

    texts = [encode(CODE), encode(f"We came in.\n{last}")]
    assert rows(full_sentences=True) == sorted(texts)
    assert rows(packing=True) == [[*texts[0], SPECIAL.index("[SEP]"), *texts[1]]]
    lines = ["def f(x):", "if x:", "return 1", "return 2", "We came in.", last]
    assert rows() == sorted(map(encode, lines))
    assert rows(min_words=4) == sorted([encode("def f(x):"), encode("We came in.")])
    assert rows(max_length=len(encode(last))) == sorted(
        ids for ids in map(encode, lines) if len(ids) <= len(encode(last))
    )
    assert [dataset.line_at(span.start) for span in dataset.texts(1)] == [4, 5]
    pairs = [e for key in range(9) for e in epoch(dataset, "nsp", key, short_seq_prob=0)]
    true = {tuple(e.tokens[e.origin >= 0]) for e in pairs if not e.terms["nsp"].labels[0]}
    assert true == set(map(tuple, texts))


def test_one_huge_document_is_read_in_bounded_passages(short_passages, monkeypatch):
    flags, encode = library_tokenizer("spanning")
    text = "\n".join(["}", "  //", "We came in."] * 400)
    typed = flags | {"corpus_path": write("c.txt", text)}
    dataset = uer.preprocess(**typed, dataset_path="one.pt")
    assert whole(dataset) == [encode(text)]
    assert sum(part.token_count for part in hold_out(dataset, 0.1)) == len(encode(text))
    monkeypatch.setattr(tokenizing, "CHUNK_CHARACTERS", 150)
    uer.preprocess(**typed, dataset_path="two.pt", processes_num=2)
    assert Path("one.pt").read_bytes() == Path("two.pt").read_bytes()
    endless = (uer.Line("\nline", False) for _ in iter(int, 1))
    assert len(next(passages.passages_of(endless)).in_context) < 200


def test_plain_prose_is_stored_once():
    dataset = uer.preprocess(["We came in.\nIt rained"] * 9, tokenizer="bpe")
    assert len(dataset.tokens) == dataset.token_count


def test_a_rows_texts_are_not_joined_where_they_would_run_together():
    rows = [{"text": "came in.", "text_b": "We went", "label": label} for label in "aabb"]
    for tokenizer, examples in (("bpe", 8), ("bert", 4)):
        dataset = uer.preprocess(rows, layout="labelled", tokenizer=tokenizer)
        assert len(epoch(dataset, "lm", full_sentences=True)) == examples
        (packed,) = epoch(dataset, "lm", packing=True)
        assert packed.tokens.tolist().count(SPECIAL.index("[SEP]")) == examples


@pytest.mark.parametrize(
    ("tokenizer", "flag", "name"), [("char", "vocab_path", "v.txt"), ("bpe", None, "v.json")]
)
def test_a_written_vocabulary_keeps_its_whitespace(tokenizer, flag, name):
    typed = {"corpus_path": write("c.txt", f"{CODE}\n\tx\n" * 3), "tokenizer": tokenizer}
    uer.vocab(**typed, output_path=name)
    learned = uer.preprocess(**typed).tokens.tolist()
    typed |= {flag: name} if flag else {"tokenizer": "huggingface", "tokenizer_path": name}
    assert uer.preprocess(**typed).tokens.tolist() == learned


@pytest.mark.parametrize("tokenizer", ["bert", "bpe"])
def test_literals_between_documents_are_counted(tokenizer):
    corpus = write("c.txt", "a\n<|endoftext|>\nb<|endoftext|>c </s> d [SEP]\n")
    typed = {"corpus_path": corpus, "tokenizer": tokenizer}
    assert uer.preprocess(**typed).summary["findings"]["literals"] == (
        "2 <|endoftext|>, 1 </s>, 1 [SEP] read as text; to end a document at each, "
        "give --document_separator '<|endoftext|>'"
    )
    dataset = uer.preprocess(**typed, document_separator="<|endoftext|>")
    assert len(dataset.records) == 3
    assert "endoftext" not in dataset.summary["findings"]["literals"]


@pytest.mark.parametrize("split", [False, True])
def test_a_separator_ends_documents_in_place_of_blank_lines(split):
    typed = {"tokenizer": "bpe", "document_separator": "<e>", "split_sentences": split}
    corpus = write("c.txt", f"<e>\n{CODE}\n\n<e>\n\nOne. Two<e><e>three\nfour<e>\nfive")
    wanted = [CODE, "One. Two", "three\nfour", "five"]
    assert decoded(uer.preprocess(corpus_path=corpus, **typed)) == wanted
    assert decoded(uer.preprocess(["a\n<e> <e>b"], **typed)) == ["a\n", "b"]


def test_a_separator_and_the_blank_lines_that_it_allows_are_limited():
    with pytest.raises(uer.UerError, match="visible text"):
        uer.preprocess(["a"], document_separator=" ")
    corpus = write("c.txt", "a" + "\n" * 70_000 + "b")
    with pytest.raises(uer.UerError, match="characters of blank lines"):
        uer.preprocess(corpus_path=corpus, document_separator="<e>")
