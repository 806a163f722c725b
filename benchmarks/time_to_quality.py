"""Races our recipes against transformers' ModernBERT and Llama, to a held-out loss.

All have 4 layers of 256, the same 8,192 tokens, the same data and cores, and are scored on the same
held-out labels. Ours runs with its defaults, for a third of the time. A peer gets short trials to
choose its optimizer and learning rate, and runs compiled if that is faster. It has bf16, an
allocator that keeps freed memory, full rows, its head on scored positions only, no dropout, and our
schedule. Its clock stops while it compiles, while batches are built and while it is scored.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import common
import torch
import torch.nn.functional as F
import transformers
from matplotlib.figure import Figure

import uer
from uer.data.stream import build_examples
from uer.kernels.memory import keeping_freed_memory

VOCAB_SIZE, LENGTH, BATCH_SIZE, WARMUP, POINTS, OUR_SHARE = 8192, 128, 16, 0.05, 6, 1 / 3
SIZES = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
ADAMW = [("adamw", rate) for rate in (1e-3, 2e-3, 4e-3)]
MUON = [("muon", rate) for rate in (2e-3, 4e-3, 8e-3)]


class Race(NamedTuple):
    recipe: str
    term: str
    peer_flags: dict
    trials: list[tuple[str, float]]
    seeds: tuple[int, ...]
    seconds: float


RACES = {
    "ModernBERT": Race("recipes/modern_mini", "mlm", {"mask_rate": 0.3}, ADAMW, (1, 2), 240),
    "Llama": Race("recipes/llama_mini", "lm", {}, ADAMW + MUON, (1,), 150),
}


class Peer(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        sizes = SIZES | {"vocab_size": VOCAB_SIZE, "tie_word_embeddings": True}
        sizes |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
        if name == "Llama":
            config = transformers.LlamaConfig(
                **sizes, intermediate_size=704, num_key_value_heads=2, use_cache=False
            )
            model = transformers.LlamaForCausalLM(config)
            self.head = model.lm_head
        else:
            config = transformers.ModernBertConfig(
                **sizes, intermediate_size=688, cls_token_id=2, sep_token_id=3
            )
            model = transformers.ModernBertForMaskedLM(config)
            self.head = torch.nn.Sequential(model.head, model.decoder)
        self.body = model.model

    @torch.autocast("cpu", torch.bfloat16)
    def forward(self, tokens, at, labels, mask=None):
        states = self.body(tokens, attention_mask=mask).last_hidden_state.flatten(0, 1)
        return F.cross_entropy(self.head(states[at]), labels, reduction="sum")


def tensors(examples, term: str) -> tuple:
    batch = uer.collate(examples)
    layout, labels = batch.layout, batch.labels[term]
    # Ignored labels round the count up, so that the head meets few shapes.
    extra = (0, -len(labels) % 32)
    scored = F.pad(layout.slots[batch.at[term]], extra), F.pad(labels, extra, value=-100)
    is_full = all(len(example.tokens) == LENGTH for example in examples)
    return layout.pad(batch.tokens), *scored, None if is_full else layout.filled.long()


def optimizers(peer: Peer, name: str, rate: float) -> list[torch.optim.Optimizer]:
    hidden = [p for p in peer.body.layers.parameters() if p.dim() == 2 and name == "muon"]
    rest = [p for p in peer.parameters() if not any(p is each for each in hidden)]
    groups = [
        {"params": [p for p in rest if (p.dim() > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    adamw = torch.optim.AdamW(groups, rate, (0.9, 0.98), 1e-6, fused=True)
    if not hidden:
        return [adamw]
    return [adamw, torch.optim.Muon(hidden, rate, 0.01, adjust_lr_fn="match_rms_adamw")]


class PeerRuns:
    """One peer on one dataset. Its runs share their compiled code."""

    def __init__(self, name: str, dataset: Path) -> None:
        self.name, self.race = name, RACES[name]
        self.flags = {"config_path": self.race.recipe, "dataset_path": dataset, "warmup": WARMUP}
        held = common.run_data(**self.flags)[1].held_out[0].examples
        held = build_examples(held, range(len(held)), key=0)
        self.held = [tensors(held[at : at + 32], self.race.term) for at in range(0, len(held), 32)]
        self.peer = Peer(name)
        self.compiled, inputs = torch.compile(self.peer), next(self.batches(0)[1])
        seconds = [self.seconds_per_pass(each, inputs) for each in (self.peer, self.compiled)]
        print(f"{name}: a pass takes {seconds[0]:.3f} s eagerly and {seconds[1]:.3f} s compiled")
        self.faster = self.peer if seconds[0] <= seconds[1] else self.compiled

    def batches(self, seed: int):
        """The schedule, and endless full batches in which only the count of labels varies."""
        spec, data = common.run_data(**self.flags, **self.race.peer_flags, packing=True, seed=seed)

        def endless():
            for first in range(0, 10**12, BATCH_SIZE):
                examples = data.stream.examples(range(first, first + BATCH_SIZE), 0.0)
                inputs = tensors(examples, self.race.term)
                for tensor in inputs[1:3]:
                    torch._dynamo.maybe_mark_dynamic(tensor, 0)
                if inputs[3] is None:
                    yield inputs

        return spec.schedule, endless()

    @staticmethod
    def seconds_per_pass(peer, inputs: tuple) -> float:
        ends = []
        for _ in range(15):
            peer(*inputs).backward()
            ends.append(time.perf_counter())
        return (ends[-1] - ends[4]) / 10

    def train(self, seed: int, optimizer: str, rate: float, seconds: float, points: int) -> list:
        peer, (schedule, batches) = self.peer, self.batches(seed)
        torch.manual_seed(seed)
        peer.load_state_dict(Peer(self.name).state_dict())
        steppers, curve, elapsed, tokens = optimizers(peer, optimizer, rate), [], 0.0, 0
        while len(curve) < points:
            inputs, start = next(batches), time.perf_counter()
            peer.zero_grad()
            (self.faster(*inputs) / (inputs[2] >= 0).sum()).backward()
            torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0, foreach=True)
            for stepper in steppers:
                for group in stepper.param_groups:
                    group["lr"] = schedule.rate(elapsed / seconds) / schedule.learning_rate * rate
                stepper.step()
            elapsed, tokens = elapsed + time.perf_counter() - start, tokens + inputs[0].numel()
            if elapsed >= seconds * (len(curve) + 1) / points:
                with torch.no_grad():
                    total = sum(peer(*each).item() for each in self.held)
                loss = total / sum(int((each[2] >= 0).sum()) for each in self.held)
                curve.append({"elapsed": elapsed, "tokens": tokens, "loss": loss})
        return reported(f"{self.name} seed {seed}, {optimizer} at {rate}", curve, peer)


def train_ours(recipe: str, dataset: Path, seed: int, seconds: float) -> list[dict]:
    model = dataset.with_name(f"{Path(recipe).name}-{seed}.bin")
    flags = {"config_path": recipe, "seed": seed, "train_minutes": seconds / 60, "eval_steps": 200}
    start = time.perf_counter()
    common.run("pretrain", dataset_path=dataset, output_model_path=model, **flags)
    title = f"{recipe} seed {seed}, the whole command in {time.perf_counter() - start:.0f} s"
    tokens = {line["step"]: line["tokens"] for line in common.metrics(model, "train")}
    curve = [line | {"tokens": tokens[line["step"]]} for line in common.metrics(model, "valid")[1:]]
    return reported(title, curve, uer.load(model).network)


def reported(title: str, curve: list[dict], network: torch.nn.Module) -> list[dict]:
    last = {key: round(curve[-1][key], 3) for key in ("loss", "elapsed", "tokens")}
    last["parameters"] = sum(param.numel() for param in network.parameters())
    print(title, json.dumps(last), flush=True)
    return curve


def plot(races: dict[str, list[dict[str, list[dict]]]], path: str) -> None:
    """Each race has, for each seed, the curves of its two contestants."""
    figure = Figure(figsize=(9, 3.2 * len(races)), layout="constrained")
    grid = figure.subplots(len(races), 2, sharey="row", squeeze=False)
    scales = ("elapsed", "seconds", 1), ("tokens", "million tokens", 1e6)
    for row, seeds in zip(grid, races.values(), strict=True):
        for axes, (x, label, unit) in zip(row, scales, strict=True):
            for curves in seeds:
                for color, (name, curve) in enumerate(curves.items()):
                    points = [p[x] / unit for p in curve], [p["loss"] for p in curve]
                    axes.plot(*points, f"C{color}.-", label=name if curves is seeds[0] else None)
            axes.set(xlabel=label, ylabel="held-out loss")
            axes.grid(alpha=0.3)
        row[0].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", default=list(RACES))
    parser.add_argument("--seconds", type=float, help="the peers', in place of each race's own")
    parser.add_argument("--trial_seconds", type=float, default=15)
    parser.add_argument("--plot_path", default="time-to-quality.png")
    options, races = parser.parse_args(), {}
    print(f"{common.hardware()}, transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as folder, keeping_freed_memory():
        dataset, corpus = Path(folder, "dataset.pt"), common.data("corpora/en_docs.train.txt")
        common.run("preprocess", corpus_path=corpus, vocab_size=VOCAB_SIZE, dataset_path=dataset)
        for name in options.peers:
            race, runs = RACES[name], PeerRuns(name, dataset)
            losses = {
                t: runs.train(0, *t, options.trial_seconds, 1)[0]["loss"] for t in race.trials
            }
            best, seconds = min(losses, key=losses.get), options.seconds or race.seconds
            races[name] = [
                {
                    name: runs.train(seed, *best, seconds, POINTS),
                    race.recipe: train_ours(race.recipe, dataset, seed, seconds * OUR_SHARE),
                }
                for seed in race.seeds
            ]
            plot(races, options.plot_path)


if __name__ == "__main__":
    main()
