"""Prints the speed table: UER and its peers alternate, on the same examples and model sizes."""

import argparse
import functools
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import common
import contestants
import peers
from race import Pace, Result, race

import uer

ENGLISH, CHINESE = "vocab/google_uncased_en_vocab.txt", "vocab/google_zh_vocab.txt"
MODES = ["eager", "compiled"]
SMALL, SHORT, LARGE = Pace(10, 3, 9), Pace(60, 15, 9), Pace(3, 1, 5)
MET_AT_SHARE = 0.8


def ratios(ours: Result, other: Result, factor: float = 1.0) -> list[float]:
    """Round by round, since the machine's speed drifts."""
    return [factor * a / b for a, b in zip(ours.rates, other.rates, strict=True)]


def compared(results: dict[str, Result], target: float, flops: float) -> list[str]:
    ours, ceiling = results["ours"], results["ceiling"]
    ratio, mode = min(
        (statistics.median(ratios(ours, results[mode])), mode) for mode in MODES if mode in results
    )
    share = statistics.median(ratios(ours, ceiling, flops))
    verdict = "met" if ratio >= target or share >= MET_AT_SHARE else "short"
    return [
        common.spread(ours.rates),
        f"{statistics.median(results[mode].rates):,.0f} {mode}",
        f"{ratio:.2f}x",
        f"{target:g}x {verdict}" if target else "",
        f"{share:.0%} of {statistics.median(ceiling.rates) / 1e9:,.0f}",
    ]


@dataclass
class Training:
    flags: dict
    peer: type[peers.Peer]
    target: float = 2
    pace: Pace = SMALL
    verb: str = "pretrain"
    files: dict = field(
        default_factory=lambda: {"corpus_path": "corpora/en_docs.train.txt", "vocab_path": ENGLISH}
    )

    def measure(self, folder: Path, modes: list[str]) -> list[str]:
        flags = {name: common.data(path) for name, path in self.files.items()}
        # A long run, of which the start is timed. Peers score no held-out data either.
        flags |= {"total_steps": 100_000, "valid_fraction": 0, "quiet": True} | self.flags
        flags["output_model_path"], job = folder / "model.bin", folder / "job"
        ours = functools.partial(contestants.train, self.verb, flags, job)
        theirs = {mode: functools.partial(peers.train, self.peer, mode, job) for mode in modes}
        results = race({"ours": ours, "ceiling": contestants.ceiling} | theirs, self.pace)
        leanest = min(results[mode].memory for mode in modes)
        return [
            *compared(results, self.target, pickle.loads(job.read_bytes()).flops_per_token),
            f"{results['ours'].memory / 1e6:,.0f} / {leanest / 1e6:,.0f}",
        ]


@dataclass
class Inference:
    verb: str
    training: dict
    texts: str
    count: int
    flags: dict = field(default_factory=dict)

    def measure(self, folder: Path, modes: list[str]) -> list[str]:
        # With random weights no text ends early, so both sides write equally much.
        model = uer.pretrain(
            **self.training | {"corpus_path": common.data(self.training["corpus_path"])},
            vocab_path=common.data(ENGLISH),
            output_model_path=folder / "model.bin",
            total_steps=1,
            valid_fraction=0,
            quiet=True,
        )
        model.export(folder / "exported")
        lines = Path(common.data(self.texts)).read_text().splitlines()[1:]
        texts = [line.split("\t")[-1] for line in lines if line][: self.count]
        shared = texts, self.flags
        ours = functools.partial(contestants.infer, self.verb, model.file.name, *shared)
        theirs = {
            mode: functools.partial(peers.infer, self.verb, mode, folder / "exported", *shared)
            for mode in modes
        }
        results = race({"ours": ours, "ceiling": contestants.ceiling} | theirs, Pace(2, 1, 7))
        flops = contestants.flops_per_text(model, texts, self.flags.get("max_new_tokens", 0))
        return [*compared(results, 2, flops), ""]


class TwoProcesses:
    def measure(self, folder: Path, modes: list[str]) -> list[str]:
        dataset, steps, results = folder / "dataset.pt", 10, {1: Result(), 2: Result()}
        corpus = common.data("corpora/en_docs.train.txt")
        common.run(
            "preprocess", corpus_path=corpus, vocab_path=common.data(ENGLISH), dataset_path=dataset
        )
        for turn in range(3):
            for size, result in results.items():
                flags = {"total_steps": 3 * steps, "report_steps": steps, "valid_fraction": 0}
                flags["output_model_path"] = model = folder / f"{size}-{turn}.bin"
                words = common.command(
                    "pretrain", dataset_path=dataset, world_size=size, **MINI, **flags
                )
                cores = ["taskset", "--cpu-list", f"0-{size - 1}"]
                subprocess.run([*cores, *words], check=True, stdout=subprocess.DEVNULL)
                result.rates += [
                    line["tokens_per_s"] for line in common.metrics(model, "train")[-2:]
                ]
        share = statistics.median(ratios(results[2], results[1], 0.5))
        alone = f"{2 * statistics.median(results[1].rates):,.0f} twice one"
        verdict = f"90% {'met' if share >= 0.9 else 'short'}"
        return [common.spread(results[2].rates), alone, f"{share:.0%}", verdict, "", ""]


@dataclass
class Wait:
    """Seconds from starting a command to the first line that starts with `sign`."""

    arguments: list[str]
    sign: str
    target: float

    def measure(self, folder: Path, modes: list[str]) -> list[str]:
        waits = []
        for _ in range(5):
            command, start = [sys.executable, "-u", "-m", "uer", *self.arguments], time.monotonic()
            place = tempfile.mkdtemp(dir=folder)
            with subprocess.Popen(command, cwd=place, stdout=subprocess.PIPE, text=True) as process:
                next(
                    line
                    for line in process.stdout
                    if line.split()[: len(self.sign.split())] == self.sign.split()
                )
                waits.append(time.monotonic() - start)
                process.kill()
        verdict = "met" if statistics.median(waits) <= self.target else "short"
        return [f"{common.spread(waits, 2)} s", "", "", f"{self.target:g} s {verdict}", "", ""]


MINI = {"config_path": "bert/mini"}
LONG = {"seq_length": 512, "batch_size": 8}
WHOLE = {"full_sentences": True}
MLM, GPT2 = MINI | {"target": "mlm"}, {"config_path": "gpt2/mini"}
BASE = {"config_path": "bert/base"}
REVIEWS = {"corpus_path": "corpora/zh_cls.txt", "vocab_path": CHINESE}
CLASSIFIER = MINI | {"target": "cls", "corpus_path": "corpora/sst2.dev.tsv"}
WRITER = GPT2 | {"corpus_path": "corpora/en_docs.valid.txt"}


def fine_tuning(task: str) -> Training:
    files = {"train_path": f"corpora/{task}.train.tsv", "vocab_path": ENGLISH}
    return Training(MINI, peers.BertClassifier, pace=SHORT, verb="finetune", files=files)


CPU_ROWS = {
    "bert-128": Training(MINI, peers.Bert),
    "bert-128-tuned": Training(MINI, peers.TunedBert, 0, Pace(4, 2, 5)),
    "bert-512": Training(MINI | LONG, peers.Bert),
    "bert-512-tuned": Training(MINI | LONG, peers.TunedBert, 0, Pace(4, 2, 5)),
    "mlm-128": Training(MLM | WHOLE, peers.Bert),
    "mlm-512": Training(MLM | WHOLE | LONG, peers.Bert),
    "mlm-lines": Training(MLM, peers.Bert, pace=Pace(40, 7, 9)),
    "bert-base": Training(BASE, peers.Bert, 1.5, LARGE),
    "bert-base-tuned": Training(BASE, peers.TunedBert, 0, LARGE),
    "nsp": Training(MINI | {"target": "nsp"}, peers.BertClassifier),
    "cls": Training(
        MINI | {"target": "cls"}, peers.BertClassifier, pace=Pace(40, 5, 9), files=REVIEWS
    ),
    "finetune-mrpc": replace(fine_tuning("mrpc"), pace=Pace(30, 5, 9)),
    "finetune-sst2": fine_tuning("sst2"),
    "lm": Training(GPT2 | WHOLE, peers.Gpt2, pace=Pace(4, 1, 9)),
    "lm-lines": Training(GPT2, peers.Gpt2, pace=Pace(20, 4, 9)),
    "s2s": Training(
        MINI | {"target": "s2s"},
        peers.Bart,
        pace=Pace(60, 7, 9),
        files={"corpus_path": "corpora/en_zh_tatoeba.train.tsv", "vocab_path": CHINESE},
    ),
    "bilm-lstm": Training(
        {"config_path": "elmo/mini", "layers_num": 4, "hidden_size": 256, "emb_size": 128} | WHOLE,
        peers.BiLstm,
        pace=Pace(4, 1, 9),
    ),
    "lm-gatedcnn": Training(
        {"config_path": "gatedcnn/mini"} | WHOLE, peers.GatedCnn, pace=Pace(4, 1, 9)
    ),
    "modernbert-base": Training(
        {"pretrained_model_path": peers.MODERN_BERT, "target": "mlm"} | WHOLE,
        peers.ModernBert,
        1.3,
        LARGE,
        files={"corpus_path": "corpora/en_docs.train.txt"},
    ),
    "predict": Inference("predict", CLASSIFIER, "corpora/mrpc.train.tsv", 2000),
    "embed": Inference("embed", CLASSIFIER, "corpora/en_docs.valid.txt", 2000, {"seq_length": 512}),
    "generate": Inference("generate", WRITER, "corpora/sst2.dev.tsv", 128, {"max_new_tokens": 64}),
    "two-processes": TwoProcesses(),
    "help": Wait(["--help"], "usage:", 0.3),
    "first-step": Wait(["pretrain", "--target", "bert"], "train", 5),
}
GPU_ROWS = {
    "gpu-bert-base": Training(BASE | {"batch_size": 256}, peers.TunedBert, pace=Pace(10, 10, 5)),
    "gpu-gpt2-small": Training(
        {"config_path": "gpt2/small", "batch_size": 16, "seq_length": 1024, "packing": True}
        | {"tokenizer": "bpe", "vocab_size": 50_257},
        peers.Gpt2,
        1.5,
        Pace(10, 10, 5),
        files={"corpus_path": "corpora/en_docs.train.txt"},
    ),
}
HEADER = [
    "Work",
    "UER",
    "Peer",
    "Ratio",
    "Target",
    "Share of ceiling (GFLOP/s)",
    "Peak MB, UER / peer",
]


def main() -> None:
    rows, on_gpu = CPU_ROWS | GPU_ROWS, contestants.DEVICE.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all for the device: {', '.join(rows)}")
    parser.add_argument(
        "--peers", nargs="+", choices=MODES, default=["compiled"] if on_gpu else MODES
    )
    given = parser.parse_args()
    if unknown := set(given.rows) - set(rows):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    print(f"{common.hardware()}, transformers {peers.transformers.__version__}\n")
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|", flush=True)
    for name in given.rows or (GPU_ROWS if on_gpu else CPU_ROWS):
        with tempfile.TemporaryDirectory() as folder:
            cells = rows[name].measure(Path(folder), given.peers)
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
