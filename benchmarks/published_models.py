"""Checks published models against transformers and sentence-transformers.

First the results that users see, and then logits: after import, and after training and an export.
UER_TEST_DATA=... python benchmarks/published_models.py [hub name ...]
"""

import json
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

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-chinese",
    "FacebookAI/roberta-base",
    "albert/albert-base-v2",
    "distilbert/distilgpt2",
    "answerdotai/ModernBERT-base",
]
TOLERANCE = 1e-3
LINES = 1000
# Longer than ModernBERT's window, so that its local layers differ from its global ones.
LENGTHS = (200, 17)
PROMPTS = ["The capital of France is", "Once upon a time", "def f(x):\n    ", " One.\n\nTwo"]
DOCUMENTS = 8


def lines_of(corpus: str) -> list[str]:
    lines = Path(data(f"corpora/{corpus}")).read_text().split("\n")
    return [line.strip() for line in lines if line.strip()][:LINES]


@torch.no_grad()
def compare(ours: str, theirs: str, lines: list[str]) -> tuple[int, float]:
    """How many lines get other ids, and the largest difference between logits."""
    model = uer.load(ours, precision="fp32", device="cpu")
    expected = transformers.AutoTokenizer.from_pretrained(theirs)(lines, add_special_tokens=False)
    ids = [model.tokenizer.encode(line) for line in lines]
    differing = sum(a != b for a, b in zip(ids, expected.input_ids, strict=True))

    causal = model.target == "lm"
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
    oracle = auto.from_pretrained(theirs, dtype=torch.float32)
    text = [token for line in ids for token in line]
    examples = [uer.Example.framed(model.tokenizer, text[:length]) for length in LENGTHS]
    head = model.network.loss["lm" if causal else "mlm"].head
    logits = head(model.encoder(uer.collate(examples)))
    wanted = torch.cat([oracle(torch.from_numpy(e.tokens)[None]).logits[0] for e in examples])
    return differing, (logits - wanted).abs().max().item()


def check(name: str, folder: Path) -> bool:
    chinese = "chinese" in name
    lines = lines_of("en_docs.valid.txt") + lines_of("zh_docs.txt")
    lines = lines[::-1] if chinese else lines
    imported = compare(name, name, lines)
    uer.pretrain(
        corpus_path=data(f"corpora/{'zh_docs.txt' if chinese else 'en_docs.valid.txt'}"),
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
    print(
        f"| {name} | {imported[0]} of {len(lines):,} | {imported[1]:.1e} "
        f"| {export.architecture} | {exported[0]} | {exported[1]:.1e} |",
        flush=True,
    )
    return all(not differing and gap <= TOLERANCE for differing, gap in (imported, exported))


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


def other_texts(name: str, _: Path) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    oracle = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inputs = (tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS)
    written = (oracle.generate(**each, max_new_tokens=20, do_sample=False)[0] for each in inputs)
    wanted = [tokenizer.decode(ids, skip_special_tokens=True) for ids in written]
    ours = load(name).generate(PROMPTS, max_new_tokens=20)
    return sum(a != b for a, b in zip(ours, wanted, strict=True))


def other_pair_ids(name: str, _: Path) -> float:
    model, tokenizer = load(name), transformers.AutoTokenizer.from_pretrained(name)
    ours = model._predictor(model.settings["seq_length"], 1).frame(pairs())
    wanted = (tokenizer(*pair, truncation=True).input_ids for pair in pairs())
    return sum(a.tokens.tolist() != b for a, b in zip(ours, wanted, strict=True))


@torch.no_grad()
def perplexity_gap(name: str, folder: Path) -> float:
    """Relative, for documents of many lines that fit the model."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    oracle = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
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
    ("distilbert/distilgpt2", other_texts, 0),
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
    print("\n| Model | Lines with other ids | Logits | Exported as | Other ids | Logits |")
    print("|---|---|---|---|---|---|")
    only_results = {name for name, _, _ in RESULTS} - set(MODELS)
    for name in (name for name in chosen or MODELS if name not in only_results):
        with tempfile.TemporaryDirectory() as folder:
            failed += [] if check(name, Path(folder)) else [name]
    if failed:
        sys.exit(f"Other results, other ids, or logits over {TOLERANCE} apart: {', '.join(failed)}")


if __name__ == "__main__":
    main()
