"""Downstream scores: bert-base-uncased on three tasks, a tagger beside transformers', and what
pre-training a small model is worth."""

import argparse
import math
import random
import shutil
import statistics
from pathlib import Path

import common
import seqeval.metrics
import torch
import transformers

import uer
from uer.kernels.memory import keeping_freed_memory

BERT, FOLDER = "google-bert/bert-base-uncased", Path("out/finetuning")
NER = {"epochs": 2, "batch_size": 16, "learning_rate": 5e-5}
SEEDS = (1, 2, 3)


def summarise(name: str, scores: list[float]) -> None:
    print(f"{name}: {statistics.mean(scores):.3f} ± {statistics.stdev(scores):.3f}", scores)


def finetune(name: str, task: str, **typed: object) -> dict:
    files = {f"{part}_path": common.data(f"corpora/{task}.{part}.tsv") for part in ("train", "dev")}
    model = uer.finetune(
        **files | typed, output_model_path=FOLDER / name, quiet=True, overwrite=True
    )
    return model.metrics | {"seconds": model.history[-1]["elapsed"]}


def mrpc() -> None:
    print("mrpc", finetune("mrpc", "mrpc", pretrained_model_path=BERT, epochs=2, batch_size=16))


def sst2() -> None:
    header, *rows = (
        Path(common.data("corpora/sst2.train.tsv")).read_text().splitlines(keepends=True)
    )
    FOLDER.mkdir(parents=True, exist_ok=True)
    (part := FOLDER / "sst2.tsv").write_text(header + "".join(random.Random(0).sample(rows, 8000)))
    print("sst2", finetune("sst2", "sst2", pretrained_model_path=BERT, train_path=part, epochs=1))


def ner() -> None:
    typed = {"pretrained_model_path": BERT, "target": "ner", **NER}
    summarise("ner", [finetune(f"ner{seed}", "en_ner", seed=seed, **typed)["f1"] for seed in SEEDS])


def ner_in_transformers() -> None:
    summarise("ner in transformers", [best_f1_in_transformers(seed) for seed in SEEDS])


def best_f1_in_transformers(seed: int) -> float:
    def read(part: str) -> list[list[list[str]]]:
        lines = Path(common.data(f"corpora/en_ner.{part}.tsv")).read_text().splitlines()[1:]
        return [[cell.split() for cell in line.split("\t")] for line in lines]

    train, dev = read("train"), sorted(read("dev"), key=lambda row: len(row[0]))
    names = sorted({tag for _, tags in train for tag in tags})
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        BERT, num_labels=len(names)
    )

    def batches(rows: list, size: int):
        for group in (rows[at : at + size] for at in range(0, len(rows), size)):
            batch = tokenizer(
                [words for words, _ in group],
                is_split_into_words=True,
                padding=True,
                pad_to_multiple_of=8,
                return_tensors="pt",
            )
            labels = torch.full_like(batch.input_ids, -100)
            for row, (_, tags) in enumerate(group):
                for word, tag in enumerate(tags):
                    if span := batch.word_to_tokens(row, word):
                        labels[row, span.start] = names.index(tag)
            yield dict(batch, labels=labels)

    groups = [
        {
            "params": [p for p in model.parameters() if (p.dim() > 1) == decays],
            "weight_decay": 0.01 * decays,
        }
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, NER["learning_rate"], eps=1e-6, fused=True)
    steps = NER["epochs"] * math.ceil(len(train) / NER["batch_size"])
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    scores = []
    for _ in range(NER["epochs"]):
        for batch in batches(random.sample(train, len(train)), NER["batch_size"]):
            with torch.autocast("cpu", torch.bfloat16):
                loss = model.train()(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        true, guessed = [], []
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            for batch in batches(dev, 64):
                for labels, guesses in zip(
                    batch["labels"], model.eval()(**batch).logits.argmax(-1), strict=True
                ):
                    true.append([names[tag] for tag in labels[labels >= 0]])
                    guessed.append([names[tag] for tag in guesses[labels >= 0]])
        scores.append(float(seqeval.metrics.f1_score(true, guessed)))
    print(f"seed {seed}, F1 by epoch", scores, flush=True)
    return max(scores)


def worth() -> None:
    """What pre-training a small model adds, from each start."""
    small = {"config_path": "bert/tiny", "vocab_size": 8192, "quiet": True, "overwrite": True}
    small["corpus_path"] = common.data("corpora/en_docs.train.txt")
    sources = {
        "defaults": {"epochs": 0.5},
        "random start": {"epochs": 0.5, "init": "bert", "learning_rate": 5e-4},
        "no pre-training": {"total_steps": 1, "init": "bert", "learning_rate": 0},
    }
    for name, flags in sources.items():
        path = uer.pretrain(**small, **flags, output_model_path=FOLDER / name).file.name
        for task, typed, figure in (
            ("en_ner", {"target": "ner", "learning_rate": 1e-3, "epochs": 5}, "f1"),
            ("sst2", {"total_steps": 500}, "acc_cls"),
        ):
            runs = (
                finetune(task, task, pretrained_model_path=path, seed=s, **typed) for s in SEEDS
            )
            summarise(f"{name}, {task}", [metrics[figure] for metrics in runs])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mrpc, sst2, ner, ner_in_transformers, worth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    shutil.rmtree(FOLDER, ignore_errors=True)  # A finished run would keep its own defaults.
    with keeping_freed_memory():
        for name in parser.parse_args().parts:
            parts[name]()
