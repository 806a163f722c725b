"""Time and private memory of preprocessing at 100 MB and 1 GB, the first step, and the loader.

The corpus is English Wikipedia again and again, its letters swapped differently in each copy, with
a vocabulary that covers any such word. So no copy finds its words in a cache.
"""

import random
import string
import subprocess
import tempfile
import time
from pathlib import Path

import common

import uer

RARER_LETTERS = string.ascii_lowercase.translate(str.maketrans("", "", "etaoinsrhl"))


def write_corpus(path: Path, size: int, blank_lines: bool) -> None:
    text = Path(common.data("corpora/en_docs.train.txt")).read_bytes() + b"\n"
    text, rng = text if blank_lines else text.replace(b"\n\n", b"\n"), random.Random(0)
    with path.open("wb") as file:
        while file.tell() < size:
            swapped = "".join(rng.sample(RARER_LETTERS, len(RARER_LETTERS)))
            file.write(text.translate(bytes.maketrans(RARER_LETTERS.encode(), swapped.encode())))


def private_megabytes(pid: int) -> float:
    """Of a process and its children: anonymous pages, which the kernel cannot drop."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        children = [
            n
            for task in Path(f"/proc/{pid}/task").iterdir()
            for n in (task / "children").read_text().split()
        ]
        own = int(status.split("RssAnon:")[1].split()[0]) / 1024
    except (OSError, IndexError):
        return 0
    return own + sum(private_megabytes(int(child)) for child in children)


def measure(words: list[str]) -> str:
    start, peak = time.perf_counter(), 0.0
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, private_megabytes(process.pid))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(process.returncode)
    return f"{time.perf_counter() - start:.1f} s, {peak:,.0f} MB private"


def first_step(dataset: Path, target: str) -> float:
    """Seconds from the command to its first report. Then the run is stopped, and so saved."""
    flags = {
        "config_path": "bert/tiny",
        "target": target,
        "output_model_path": dataset.with_name(target),
    }
    start = time.perf_counter()
    words = common.command("pretrain", dataset_path=dataset, **flags)
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        next(line for line in process.stdout if line.startswith("train"))
        seconds = time.perf_counter() - start
        process.terminate()
        process.communicate()
    return seconds


def loader_speed(dataset: Path, target: str) -> float:
    _, data = common.run_data(
        dataset_path=dataset,
        target=target,
        **({} if target == "bert" else {"full_sentences": True}),
    )
    speeds = []
    for first in range(0, 10 * 3200, 3200):
        start = time.perf_counter()
        batches = (
            data.stream.examples(range(at, at + 32), 0.0) for at in range(first, first + 3200, 32)
        )
        speeds.append(
            sum(uer.collate(each).token_count for each in batches) / (time.perf_counter() - start)
        )
    return sorted(speeds)[len(speeds) // 2]


def main() -> None:
    print(common.hardware())
    vocabulary = common.data("vocab/google_uncased_en_vocab.txt")
    with tempfile.TemporaryDirectory() as folder:
        corpus, dataset = Path(folder, "corpus.txt"), Path(folder, "dataset.pt")
        for size, blank_lines in ((10**8, False), (10**9, False), (10**8, True), (10**9, True)):
            write_corpus(corpus, size, blank_lines)
            words = common.command(
                "preprocess", corpus_path=corpus, vocab_path=vocabulary, dataset_path=dataset
            )
            shape = "documents" if blank_lines else "one document"
            print(f"{corpus.stat().st_size / 1e6:,.0f} MB, {shape}: {measure(words)}", flush=True)
        for target in ("bert", "mlm", "lm"):
            fresh, resumed = first_step(dataset, target), first_step(dataset, target)
            speed = loader_speed(dataset, target)
            steps = f"first step {fresh:.1f} s, resumed {resumed:.1f} s"
            print(f"{target}: {steps}; loader {speed:,.0f} tokens/s", flush=True)


if __name__ == "__main__":
    main()
