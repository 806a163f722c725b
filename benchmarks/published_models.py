"""Checks published models against transformers: after import, and after training and an export.

UER_TEST_DATA=... python benchmarks/published_models.py [hub name ...]
"""

import sys
import tempfile
from pathlib import Path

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


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{hardware()}, transformers {transformers.__version__}\n")
    print("| Model | Lines with other ids | Logits | Exported as | Other ids | Logits |")
    print("|---|---|---|---|---|---|")
    failed = []
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            failed += [] if check(name, Path(folder)) else [name]
    if failed:
        sys.exit(f"Other ids, or logits more than {TOLERANCE} apart: {', '.join(failed)}")


if __name__ == "__main__":
    main()
