"""Prints what each CPU fast path gains, by turning it off in a row of the speed table.

Each variant has a process of its own, and they take turns on the same batches. A control with
nothing turned off shows the noise. A fast path that gains under 3% on every row should go.
"""

import argparse
import functools
import statistics
import tempfile
import warnings
from pathlib import Path

import common
from race import Laps, Pace, race
from torch.optim.optimizer import register_optimizer_step_post_hook

import uer
from uer.kernels.precision import fastest_precision
from uer.kernels.switches import switched

# Each row of the speed table, with the fast paths that it is likeliest to need.
PATHS_OF_ROW = {
    "finetune-sst2": ["index_select_embedding"],
    "cls": ["folding", "filler_rows"],
    "bert-512": ["hashed_dropout", "no_stored_noise", "unfused_attention", "keeping_freed_memory"],
    "lm": ["vocabulary_blocks", "unshifted_exponentials", "convolutions", "integer_maxima"],
    "embed": ["unfused_attention", "short_softmax"],
    "embed-long": ["inference_token_cap", "unfused_attention"],
    "generate": ["packed_weights", "integer_maxima"],
}
NEED_BFLOAT16 = {
    *("filler_rows", "convolutions", "packed_weights", "integer_maxima", "short_softmax"),
    *("vocabulary_blocks", "unshifted_exponentials"),
}
QUIET = {"valid_fraction": 0, "quiet": True}


def train(verb: str, flags: dict, off: dict[str, bool], laps: Laps) -> None:
    register_optimizer_step_post_hook(lambda *_: laps(1))
    with tempfile.TemporaryDirectory() as folder, switched(**off):
        getattr(uer, verb)(**flags, output_model_path=Path(folder, "model.bin"))


def infer(verb: str, path: str, texts: list[str], flags: dict, off: dict, laps: Laps) -> None:
    warnings.filterwarnings("ignore", ".* texts were cut")
    with switched(**off):
        method = getattr(uer.load(path), verb)
        while True:
            method(texts, **flags)
            laps(1)


def contestant(name: str, folder: str) -> functools.partial:
    """The row's work, which still needs its switches."""
    # Imported late, so that the contestants' processes do not load the peers.
    from rows import ENGLISH, Training
    from speed import CPU_ROWS

    row = CPU_ROWS[name]
    if isinstance(row, Training):
        files = {flag: common.data(path) for flag, path in row.files.items()}
        flags = files | QUIET | common.LIKE_THE_PEERS | {"total_steps": 100_000} | row.flags
        return functools.partial(train, row.verb, flags)
    files = {"corpus_path": row.training["corpus_path"], "vocab_path": ENGLISH}
    flags = row.training | QUIET | common.LIKE_THE_PEERS
    flags |= {flag: common.data(path) for flag, path in files.items()}
    uer.pretrain(**flags, total_steps=1, output_model_path=(model := f"{folder}/model.bin"))
    lines = Path(common.data(row.texts)).read_text().splitlines()[1:]
    cells = [line.split("\t")[-1] for line in lines if line][: row.count * row.joined]
    texts = [" ".join(cells[at : at + row.joined]) for at in range(0, len(cells), row.joined)]
    return functools.partial(infer, row.verb, model, texts, row.flags)


def median_with_interval(values: list[float]) -> tuple[float, float, float]:
    """The interval holds the true median about 95 times in 100, whatever the distribution."""
    ordered, outside = sorted(values), max(int(len(values) / 2 - len(values) ** 0.5), 0)
    return statistics.median(values), ordered[outside], ordered[-1 - outside]


def measure(row: str, paths: list[str], turns: int) -> None:
    variants = {"all on": {}} | {path: {path: False} for path in paths} | {"(control)": {}}
    with tempfile.TemporaryDirectory() as folder:
        work = contestant(row, folder)
        pace = Pace(warm_up=2, timed=1, rounds=turns)  # Short turns, since the machine drifts.
        results = race({name: functools.partial(work, off) for name, off in variants.items()}, pace)
    ours = results.pop("all on")
    for name, without in results.items():
        gains = [on / off - 1 for on, off in zip(ours.rates, without.rates, strict=True)]
        median, low, high = median_with_interval(gains)
        memory = f"{ours.memory / 1e6:,.0f} / {without.memory / 1e6:,.0f}"
        print(f"| {name} | {row} | {median:+.1%} ({low:+.1%} to {high:+.1%}) | {memory} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(PATHS_OF_ROW), help="of the speed table")
    parser.add_argument("--paths", nargs="+", help="switches in uer/kernels/switches.py")
    parser.add_argument("--turns", type=int, default=40, help="updates or calls for each variant")
    given = parser.parse_args()
    precision = fastest_precision("cpu")
    print(f"{common.hardware()}, {precision}\n")
    print("| Fast path | Row | Gain (95% interval) | Peak MB: on / off |\n|---|---|---|---|")
    for row in given.rows:
        paths = given.paths or PATHS_OF_ROW.get(row) or parser.error(f"{row} needs --paths")
        unmeasurable = [path for path in paths if path in NEED_BFLOAT16 and precision != "bf16"]
        for path in unmeasurable:
            print(f"| {path} | {row} | cannot be measured: this CPU has no bf16 kernels | |")
        if paths := [path for path in paths if path not in unmeasurable]:
            measure(row, paths, given.turns)


if __name__ == "__main__":
    main()
