"""The kinds of row in the speed table. `measure` gives a row's cells."""

import functools
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import common
import contestants
import peers
from race import Pace, Result, race

import uer

ENGLISH, ARTICLES = "vocab/google_uncased_en_vocab.txt", "corpora/en_docs.train.txt"
MODES = ["eager", "compiled"]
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
    verdict = "met" if ratio >= target else "met by share" if share >= MET_AT_SHARE else "missed"
    return [
        common.spread(ours.rates),
        f"{statistics.median(results[mode].rates):,.0f} {mode}",
        f"{ratio:.2f}x",
        f"{target:g}x, {verdict}" if target else "",
        f"{share:.0%} of {statistics.median(ceiling.rates) / 1e9:,.0f}",
    ]


@dataclass
class Training:
    flags: dict
    peer: type[peers.Peer]
    target: float = 2
    pace: Pace = Pace(10, 3, 9)
    verb: str = "pretrain"
    files: dict = field(default_factory=lambda: {"corpus_path": ARTICLES, "vocab_path": ENGLISH})

    def measure(self, folder: Path, modes: list[str]) -> list[str]:
        flags = {name: common.data(path) for name, path in self.files.items()}
        # A long run, of which the start is timed. Peers score no held-out data either.
        flags |= {"total_steps": 100_000, "valid_fraction": 0, "quiet": True}
        flags |= common.LIKE_THE_PEERS | self.flags
        flags["output_model_path"], job = folder / "model.bin", folder / "job"
        done = contestants.job_of(self.verb, flags, self.pace.laps)
        job.write_bytes(pickle.dumps(done))
        ours = functools.partial(contestants.train, self.verb, flags, job)
        theirs = {mode: functools.partial(peers.train, self.peer, mode, job) for mode in modes}
        results = race({"ours": ours, "ceiling": contestants.ceiling} | theirs, self.pace)
        if done.vocab_size != flags.get("vocab_size", done.vocab_size):
            sys.exit(f"The corpus gave a vocabulary of only {done.vocab_size:,} tokens.")
        return [
            *compared(results, self.target, done.flops_per_token),
            " / ".join(f"{results[name].memory / 1e6:,.0f}" for name in ("ours", *modes)),
        ]


@dataclass
class Inference:
    verb: str
    training: dict
    texts: str
    count: int
    flags: dict = field(default_factory=lambda: {"seq_length": 512})
    joined: int = 1
    """Lines in a text."""
    pace: Pace = Pace(2, 1, 7)

    def measure(self, folder: Path, modes: list[str]) -> list[str]:
        # With random weights no text ends early, so both sides write equally much.
        model = uer.pretrain(
            **self.training | {"corpus_path": common.data(self.training["corpus_path"])},
            vocab_path=common.data(ENGLISH),
            output_model_path=folder / "model.bin",
            **common.LIKE_THE_PEERS,
            total_steps=1,
            valid_fraction=0,
            quiet=True,
        )
        model.export(folder / "exported")
        lines = Path(common.data(self.texts)).read_text().splitlines()[1:]
        cells = [line.split("\t")[-1] for line in lines if line][: self.count * self.joined]
        texts = [" ".join(cells[at : at + self.joined]) for at in range(0, len(cells), self.joined)]
        shared = texts, self.flags
        ours = functools.partial(contestants.infer, self.verb, model.file.name, *shared)
        theirs = {
            mode: functools.partial(peers.infer, self.verb, mode, folder / "exported", *shared)
            for mode in modes
        }
        results = race({"ours": ours, "ceiling": contestants.ceiling} | theirs, self.pace)
        flops = contestants.flops_per_text(self.verb, model, texts, self.flags)
        return [*compared(results, 2, flops), ""]


class TwoProcesses:
    def measure(self, folder: Path, modes: list[str]) -> list[str]:
        dataset, steps, results = folder / "dataset.pt", 10, {1: Result(), 2: Result()}
        corpus = common.data(ARTICLES)
        common.run(
            "preprocess", corpus_path=corpus, vocab_path=common.data(ENGLISH), dataset_path=dataset
        )
        for turn in range(7):
            for size, result in results.items():
                flags = {"total_steps": 3 * steps, "report_steps": steps, "valid_fraction": 0}
                flags["output_model_path"] = model = folder / f"{size}-{turn}.bin"
                words = common.command(
                    "pretrain",
                    dataset_path=dataset,
                    world_size=size,
                    config_path="bert/mini",
                    **common.LIKE_THE_PEERS,
                    **flags,
                )
                cores = ["taskset", "--cpu-list", f"0-{size - 1}"]
                subprocess.run([*cores, *words], check=True, stdout=subprocess.DEVNULL)
                result.rates += [
                    line["tokens_per_s"] for line in common.metrics(model, "train")[-2:]
                ]
        share = statistics.median(ratios(results[2], results[1], 0.5))
        alone = f"{2 * statistics.median(results[1].rates):,.0f} twice one"
        verdict = f"90%, {'met' if share >= 0.9 else 'missed'}"
        return [common.spread(results[2].rates), alone, f"{share:.0%}", verdict, "", ""]


@dataclass
class Wait:
    """Seconds from starting a command to the first line whose first word is `sign`."""

    arguments: list[str]
    sign: str
    target: float

    def measure(self, folder: Path, modes: list[str]) -> list[str]:
        waits = []
        for _ in range(5):
            command, start = [sys.executable, "-u", "-m", "uer", *self.arguments], time.monotonic()
            place = tempfile.mkdtemp(dir=folder)
            with subprocess.Popen(command, cwd=place, stdout=subprocess.PIPE, text=True) as process:
                next(line for line in process.stdout if line.split()[:1] == [self.sign])
                waits.append(time.monotonic() - start)
                process.kill()
        verdict = "met" if statistics.median(waits) <= self.target else "missed"
        return [f"{common.spread(waits, 2)} s", "", "", f"{self.target:g} s, {verdict}", "", ""]
