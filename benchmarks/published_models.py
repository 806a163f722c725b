"""Checks published models against transformers and sentence-transformers.

First the results that users see. Then ids, logits and greedy texts: after import, and after
training and an export.
UER_TEST_DATA=... python benchmarks/published_models.py [hub name ...]
"""

import itertools
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import sentence_transformers
import torch
import transformers
from common import data, hardware

import uer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-chinese",
    "FacebookAI/roberta-base",
    "albert/albert-base-v2",
    "distilbert/distilgpt2",
    "answerdotai/ModernBERT-base",
    "distilbert/distilbert-base-uncased",
    SMOL,
    "google-t5/t5-small",
    "google/flan-t5-small",
    "facebook/bart-large-cnn",
]
AUTO = {
    "lm": transformers.AutoModelForCausalLM,
    "s2s": transformers.AutoModelForSeq2SeqLM,
    "cls": transformers.AutoModelForSequenceClassification,
}
TOLERANCE = 1e-3
LINES = 1000
# Longer than ModernBERT's window, so that its local layers differ from its global ones.
LENGTHS = (200, 17)
PROMPTS = ["The capital of France is", "Once upon a time", "def f(x):\n    ", " One.\n\nTwo"]
REQUESTS = ["translate English to German: That is  good. ", "The <extra_id_0> walks in 1984"]
DOCUMENTS = 8


def lines_of(corpus: str) -> list[str]:
    lines = Path(data(f"corpora/{corpus}")).read_text().split("\n")
    return [line.strip() for line in lines if line.strip()][:LINES]


def oracle_of(name: str, target: str) -> transformers.PreTrainedModel:
    auto = AUTO.get(target, transformers.AutoModelForMaskedLM)
    return auto.from_pretrained(name, dtype=torch.float32)


@torch.no_grad()
def compare(ours: str, theirs: str, lines: list[str]) -> tuple[int, float, int]:
    """How many lines get other ids, the largest gap between logits, and how many texts differ."""
    model, tokenizer = load(ours), transformers.AutoTokenizer.from_pretrained(theirs)
    expected = tokenizer(lines, add_special_tokens=False)
    ids = [model.tokenizer.encode(line) for line in lines]
    differing = sum(a != b for a, b in zip(ids, expected.input_ids, strict=True))

    oracle, text = oracle_of(theirs, model.target), [token for line in ids for token in line]
    examples = [uer.Example.framed(model.tokenizer, text[:length]) for length in LENGTHS]
    inputs = [{"input_ids": torch.from_numpy(each.tokens)[None]} for each in examples]
    loss = model.network.loss["mlm" if model.target == "bert" else model.target]
    if model.target == "s2s":
        for each, given in zip(examples, inputs, strict=True):
            given["labels"] = given["input_ids"]
            each.decoder_tokens = np.append(model.tokenizer.decoding.start[0], each.tokens[:-1])
    states = model.encoder(batch := uer.collate(examples))
    if model.target == "s2s":
        states = loss.decoder(batch.decoder, uer.Memory(states, batch.layout))
    logits, wanted = loss.head(states), torch.cat([oracle(**each).logits[0] for each in inputs])
    tokens = min(logits.shape[1], wanted.shape[1])  # Either may have rows that no text gives.
    gap = (logits[:, :tokens] - wanted[:, :tokens]).abs().max().item()
    return differing, gap, other_texts(model, oracle, tokenizer) if oracle.can_generate() else 0


def other_texts(model: uer.Model, oracle, tokenizer) -> int:
    """Of 80 tokens, which is beyond the least length that a summarising BART may write."""
    prompts = PROMPTS
    if model.target == "s2s":
        prompts = [*REQUESTS, *(f"summarize: {text}" for text in texts()[4:6])]
    elif tokenizer.chat_template:
        chat = [{"role": "user", "content": "What is 12 times 3?"}]
        prompts = [
            *prompts,
            tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True),
        ]

    def greedy(prompt: str) -> str:
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = oracle.generate(**inputs, max_new_tokens=80, do_sample=False, num_beams=1)[0].tolist()
        ids = ids[:-1] if ids[-1] == tokenizer.eos_token_id else ids
        if model.target == "lm":
            return tokenizer.decode(ids)
        text = tokenizer.decode([i for i in ids if i not in model.tokenizer.decoding.start])
        # UER shows such tokens between single spaces.
        shown = "|".join(re.escape(token) for token in tokenizer.all_special_tokens)
        return " ".join(filter(None, map(str.strip, re.split(f"({shown})", text))))

    pairs = zip(model.generate(prompts, max_new_tokens=80), map(greedy, prompts), strict=True)
    differing = [pair for pair in pairs if pair[0] != pair[1]]
    for pair in differing:
        print(*map(repr, pair), sep="\n", file=sys.stderr)
    return len(differing)


def check(name: str, folder: Path) -> bool:
    chinese = "chinese" in name
    lines = lines_of("en_docs.valid.txt") + lines_of("zh_docs.txt")
    lines = lines[::-1] if chinese else lines
    imported = compare(name, name, lines)
    corpus = data(f"corpora/{'zh_docs.txt' if chinese else 'en_docs.valid.txt'}")
    if load(name).target == "s2s":
        corpus = folder / "pairs.tsv"
        corpus.write_text("".join(f"{a}\t{b}\n" for a, b in itertools.pairwise(lines[:100])))
    uer.pretrain(
        corpus_path=corpus,
        pretrained_model_path=name,
        output_model_path=folder / "model.bin",
        total_steps=3,
        batch_size=2,
        seq_length=32,
        valid_fraction=0,
        learning_rate=2e-5,
        precision="fp32",
        quiet=True,
    )
    export = uer.export(folder / "model.bin", folder / "exported")
    exported = compare(str(folder / "model.bin"), str(export.path), lines)
    before, after = (f"{ids} | {gap:.1e} | {texts}" for ids, gap, texts in (imported, exported))
    print(f"| {name} | {before} | {export.architecture} | {after} |", flush=True)
    return all(not (ids or texts) and gap <= TOLERANCE for ids, gap, texts in (imported, exported))


def texts() -> list[str]:
    """Short ones, one beyond every model's limit, and one that stripping would change."""
    lines = lines_of("en_docs.valid.txt")
    return [*lines[:5], " ".join(lines[:8]), " ".join(lines[:60]), " A title [SEP] a text\n"]


def pairs() -> list[tuple[str, str]]:
    return [*zip(texts(), texts()[::-1], strict=True), (texts()[6], texts()[6][9:])]


def load(name: str | Path) -> uer.Model:
    return uer.load(name, precision="fp32", device="cpu")


def vector_gap(name: str, folder: Path) -> float:
    """The largest difference, by UER and by sentence-transformers on the export."""
    model, export = load(name), str(load(name).export(folder / "exported"))
    wanted, exported = (
        sentence_transformers.SentenceTransformer(each, device="cpu").encode(texts())
        for each in (name, export)
    )
    return np.abs(np.stack([model.embed(texts()), exported]) - wanted).max()


def score_gap(name: str, _: Path) -> float:
    wanted = sentence_transformers.CrossEncoder(name, device="cpu").predict(pairs(), batch_size=1)
    return np.abs(load(name).predict(pairs()) - wanted).max()


@torch.no_grad()
def probability_gap(name: str, _: Path) -> float:
    tokenizer, oracle = transformers.AutoTokenizer.from_pretrained(name), oracle_of(name, "cls")
    inputs = (tokenizer(*pair, truncation=True, return_tensors="pt") for pair in pairs()[2:6])
    wanted = torch.cat([oracle(**each).logits.softmax(1) for each in inputs])
    rows = load(name).predict(pairs()[2:6], output_prob=True)
    return (torch.tensor([list(row.values())[1:] for row in rows]) - wanted).abs().max().item()


def other_pair_ids(name: str, _: Path) -> float:
    model, tokenizer = load(name), transformers.AutoTokenizer.from_pretrained(name)
    ours = model._predictor(model.settings["seq_length"], 1).frame(pairs())
    wanted = (tokenizer(*pair, truncation=True).input_ids for pair in pairs())
    return sum(a.tokens.tolist() != b for a, b in zip(ours, wanted, strict=True))


@torch.no_grad()
def perplexity_gap(name: str, folder: Path) -> float:
    """Relative, for documents of many lines that fit the model."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    oracle = oracle_of(name, "lm")
    whole = Path(data("corpora/en_docs.valid.txt")).read_text().split("\n\n")[:DOCUMENTS]
    documents = [document[:3000] for document in whole]
    ids = [tokenizer(document, return_tensors="pt").input_ids for document in documents]
    losses = [oracle(each, labels=each).loss.item() for each in ids]
    wanted = np.exp(np.average(losses, weights=[each.numel() - 1 for each in ids]))
    corpus = folder / "documents.jsonl"
    corpus.write_text("".join(json.dumps({"text": document}) + "\n" for document in documents))
    flags = {"full_sentences": True, "precision": "fp32", "device": "cpu", "batch_size": 2}
    return abs(uer.evaluate(name, corpus_path=corpus, **flags)["perplexity"] / wanted - 1)


RESULTS = [
    ("sentence-transformers/all-MiniLM-L6-v2", vector_gap, 1e-4),
    ("intfloat/e5-small-v2", vector_gap, 1e-4),
    ("cross-encoder/ms-marco-MiniLM-L6-v2", score_gap, 1e-4),
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", probability_gap, 1e-4),
    ("facebook/bart-large-mnli", probability_gap, 1e-4),
    (SMOL, perplexity_gap, 0.005),
    ("distilbert/distilgpt2", perplexity_gap, 0.005),
    ("FacebookAI/roberta-base", other_pair_ids, 0),
    ("FacebookAI/xlm-roberta-base", other_pair_ids, 0),
]


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{hardware()}, transformers {transformers.__version__}\n")
    warnings.filterwarnings("ignore", ".* texts were cut")
    chosen, failed = sys.argv[1:], []
    print("| Model | Check | Result | Limit |\n|---|---|---|---|")
    for name, measure, limit in (row for row in RESULTS if row[0] in chosen or not chosen):
        with tempfile.TemporaryDirectory() as folder:
            result = measure(name, Path(folder))
        print(f"| {name} | {measure.__name__} | {result:.2g} | {limit} |", flush=True)
        failed += [] if result <= limit else [name]
    columns = "Lines with other ids | Logits | Other texts"
    print(f"\n| Model | {columns} | Exported as | {columns} |\n{'|---' * 8}|")
    only_results = {name for name, _, _ in RESULTS} - set(MODELS)
    for name in (name for name in chosen or MODELS if name not in only_results):
        with tempfile.TemporaryDirectory() as folder:
            failed += [] if check(name, Path(folder)) else [name]
    if failed:
        sys.exit(
            f"Other results, ids or texts, or logits over {TOLERANCE} apart: {', '.join(failed)}"
        )


if __name__ == "__main__":
    main()
