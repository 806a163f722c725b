"""Trains transformers' BERT, its ModernBERT and `recipes/modern_mini` against the clock.

All have 4 layers of 256, the same 8,192 tokens, the same data and cores, and are scored on the same
held-out masks at 15%. Each first gets three short trials to choose its learning rate. The peers
have bf16, fused AdamW, an allocator that keeps freed memory, full rows, their head on masked
positions only, no dropout, and our batch size and schedule. Their clock stops while batches are
built and while they are scored; ours does not. They run eagerly, since compile time would count.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import common
import torch
import torch.nn.functional as F
import transformers
from matplotlib.figure import Figure

import uer
from uer.data.stream import build_examples
from uer.kernels.memory import keeping_freed_memory

RECIPE, VOCAB_SIZE, POINTS = "recipes/modern_mini", 8192, 6
RATES = {
    "BERT": (2.5e-4, 5e-4, 1e-3),
    "ModernBERT": (1e-3, 2e-3, 4e-3),
    "modern": (1e-3, 2e-3, 4e-3),
}
SETTINGS = [("en_docs.train.txt", 1), ("en_docs.train.txt", 2), ("zh_docs.txt", 1)]


class Peer(torch.nn.Module):
    def __init__(self, name: str, vocab_size: int) -> None:
        super().__init__()
        sizes = {
            "vocab_size": vocab_size,
            "hidden_size": 256,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
        }
        if name == "BERT":
            rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
            config = transformers.BertConfig(
                **sizes, **rates, intermediate_size=1024, max_position_embeddings=128
            )
            model = transformers.BertForMaskedLM(config)
            self.body, self.head = model.bert, model.cls
        else:
            ids = {
                f"{role}_token_id": n
                for role, n in (("pad", 0), ("cls", 2), ("bos", 2), ("sep", 3), ("eos", 3))
            }
            model = transformers.ModernBertForMaskedLM(
                transformers.ModernBertConfig(**sizes, **ids, intermediate_size=688)
            )
            self.body, self.head = model.model, torch.nn.Sequential(model.head, model.decoder)

    def forward(self, tokens, at, labels, mask=None):
        states = self.body(tokens, attention_mask=mask).last_hidden_state.flatten(0, 1)
        return F.cross_entropy(self.head(states[at]), labels, reduction="sum")


def tensors(examples, full: bool) -> tuple:
    batch = uer.collate(examples)
    layout, labels = batch.layout, batch.labels["mlm"]
    # Ignored labels round the count up, so that the head meets few shapes.
    extra = (0, -len(labels) % 32)
    scored = F.pad(layout.slots[batch.at["mlm"]], extra), F.pad(labels, extra, value=-100)
    return layout.pad(batch.tokens), *scored, None if full else layout.filled.long()


def train_peer(
    name: str, dataset: Path, seed: int, rate: float, seconds: float, points: int
) -> list[dict]:
    run = {"config_path": RECIPE, "seed": seed, "dataset_path": dataset}
    spec, data = common.run_data(**run, packing=True, mask_rate=0.15 if name == "BERT" else 0.3)
    held = common.run_data(**run)[1].held_out[0].examples
    held = build_examples(held, range(len(held)), key=0)
    held = [tensors(held[at : at + 32], full=False) for at in range(0, len(held), 32)]
    size, schedule = spec.batches.batch_size, spec.schedule
    torch.manual_seed(seed)
    peer = Peer(name, len(data.schema.tokenizer))
    groups = [
        {
            "params": [p for p in peer.parameters() if (p.dim() > 1) == decays],
            "weight_decay": 0.01 * decays,
        }
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, rate, (0.9, 0.98), 1e-6, fused=True)
    curve, elapsed, step, tokens = [], 0.0, 0, 0
    while len(curve) < points:
        examples = data.stream.examples(range(step * size, (step + 1) * size), 0.0)
        inputs = tensors(examples, full=all(len(e.tokens) == 128 for e in examples))
        start = time.perf_counter()
        for group in optimizer.param_groups:
            group["lr"] = schedule.rate(elapsed / seconds) / schedule.learning_rate * rate
        with torch.autocast("cpu", torch.bfloat16):
            loss = peer(*inputs) / (inputs[2] >= 0).sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        spent = time.perf_counter() - start
        elapsed, step, tokens = (
            elapsed + spent,
            step + 1,
            tokens + sum(len(e.tokens) for e in examples),
        )
        if elapsed >= seconds * (len(curve) + 1) / points:
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
                total = sum(peer.eval()(*each).item() for each in held)
            peer.train()
            loss = total / sum(int((each[2] >= 0).sum()) for each in held)
            curve.append({"elapsed": elapsed, "tokens": tokens, "loss": loss})
    curve[-1]["parameters"] = sum(param.numel() for param in peer.parameters())
    return curve


def train_ours(
    name: str, dataset: Path, seed: int, rate: float, seconds: float, points: int
) -> list[dict]:
    model = dataset.with_name(f"{dataset.stem}-{seed}-{rate}-{seconds}.bin")
    flags = {
        "config_path": RECIPE,
        "seed": seed,
        "learning_rate": rate,
        "train_minutes": seconds / 60,
    }
    common.run(
        "pretrain",
        dataset_path=dataset,
        output_model_path=model,
        eval_steps=300 if points > 1 else 10**6,
        **flags,
    )
    tokens = {line["step"]: line["tokens"] for line in common.metrics(model, "train")}
    curve = [line | {"tokens": tokens[line["step"]]} for line in common.metrics(model, "valid")[1:]]
    curve[-1]["parameters"] = sum(param.numel() for param in uer.load(model).network.parameters())
    return curve


def plot(curves: dict[tuple[str, int, str], list[dict]], path: str) -> None:
    corpora = list(dict.fromkeys(corpus for corpus, _, _ in curves))
    figure = Figure(figsize=(9, 3.2 * len(corpora)), layout="constrained")
    grid = figure.subplots(len(corpora), 2, sharey="row", squeeze=False)
    for (corpus, seed, name), curve in curves.items():
        for axes, (x, label, unit) in zip(
            grid[corpora.index(corpus)],
            (("elapsed", "seconds", 1), ("tokens", "million tokens", 1e6)),
            strict=True,
        ):
            style = {
                "color": f"C{list(RATES).index(name)}",
                "marker": ".",
                "label": name if seed == 1 else None,
            }
            axes.plot(
                [point[x] / unit for point in curve], [point["loss"] for point in curve], **style
            )
            axes.set(xlabel=label, ylabel="held-out loss", title=corpus)
            axes.grid(alpha=0.3)
    grid[0, 0].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=240, help="the peers'; ours gets half")
    parser.add_argument("--trial_seconds", type=float, default=25)
    parser.add_argument("--plot_path", default="time-to-quality.png")
    options = parser.parse_args()
    print(f"{common.hardware()}, transformers {transformers.__version__}")

    def train(name: str, *arguments: object) -> list[dict]:
        curve = (train_ours if name == "modern" else train_peer)(name, *arguments)
        last = {
            key: round(curve[-1][key], 3) for key in ("loss", "elapsed", "tokens", "parameters")
        }
        print(
            name,
            arguments[0].stem,
            "seed {} rate {}".format(*arguments[1:3]),
            json.dumps(last),
            flush=True,
        )
        return curve

    with tempfile.TemporaryDirectory() as folder, keeping_freed_memory():
        datasets = {corpus: Path(folder, f"{corpus}.pt") for corpus, _ in SETTINGS}
        for corpus, dataset in datasets.items():
            common.run(
                "preprocess",
                corpus_path=common.data(f"corpora/{corpus}"),
                vocab_size=VOCAB_SIZE,
                dataset_path=dataset,
            )
        first = datasets[SETTINGS[0][0]]
        best = {
            name: min(
                rates,
                key=lambda r, n=name: train(n, first, 0, r, options.trial_seconds, 1)[-1]["loss"],
            )
            for name, rates in RATES.items()
        }
        curves = {}
        for corpus, seed in SETTINGS:
            # BERT is far behind, so one run of it is enough.
            for name in list(RATES)[(corpus, seed) != SETTINGS[0] :]:
                seconds = options.seconds / (2 if name == "modern" else 1)
                curves[corpus, seed, name] = train(
                    name, datasets[corpus], seed, best[name], seconds, POINTS
                )
                plot(curves, options.plot_path)


if __name__ == "__main__":
    main()
