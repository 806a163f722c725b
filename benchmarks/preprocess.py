"""Times `preprocess.py` beside `datasets.map`, and tokenizing beside `tokenizers`' batch encoding.

Every round starts with empty caches, and no text is repeated.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import common
import numpy as np

from uer.corpus.reader import Line
from uer.corpus.tokenizing import chunks_of
from uer.settings import Settings
from uer.text.choice import TokenizerChoice

CORPORA = {
    "English": ("corpora/en_docs.train.txt", "vocab/google_uncased_en_vocab.txt"),
    "Chinese": ("corpora/zh_docs.txt", "vocab/google_zh_vocab.txt"),
}
PIPELINE = """
import sys, datasets
corpus, file, cache, processes = sys.argv[1:]
{}
lines = datasets.Dataset.from_text(corpus, cache_dir=cache)
lines.map(encode, batched=True, remove_columns="text", num_proc=int(processes) or None)
"""
PEERS = {
    "a fast tokenizer": """
import transformers
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=file)
def encode(batch):
    extras = dict(return_attention_mask=False, return_token_type_ids=False)
    return tokenizer(batch["text"], add_special_tokens=False, **extras)
""",
    "bare tokenizers": """
import tokenizers
tokenizer = tokenizers.Tokenizer.from_file(file)
def encode(batch):
    encodings = tokenizer.encode_batch_fast(batch["text"], add_special_tokens=False)
    return {"input_ids": [encoding.ids for encoding in encodings]}
""",
}


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def one_round(corpus: str, vocabulary: str, folder: Path) -> dict[str, tuple[float, float]]:
    tokenizer = TokenizerChoice.of(Settings({"vocab_path": vocabulary})).build([])
    tokenizer.backend.save(str(folder / "tokenizer.json"))
    lines = list(filter(None, Path(corpus).read_text().split("\n")))
    chunks = [[line.text for line in chunk] for chunk in chunks_of(map(Line, lines))]
    ours, theirs = [], []
    batch = tokenizer.backend.encode_batch_fast

    def pipeline(name: str, processes: int) -> float:
        arguments = [corpus, folder / "tokenizer.json", folder / f"{name}{processes}", processes]
        words = [sys.executable, "-c", PIPELINE.format(PEERS[name]), *map(str, arguments)]
        return seconds(lambda: subprocess.run(words, check=True, capture_output=True))

    flags = {"corpus_path": corpus, "vocab_path": vocabulary, "dataset_path": folder / "dataset.pt"}
    command = seconds(lambda: common.run("preprocess", **flags, target="bert"))
    times = {
        f"command / datasets.map with {name}": (command, min(pipeline(name, 0), pipeline(name, 2)))
        for name in PEERS
    }
    times["tokenizing / encode_batch_fast"] = (
        seconds(lambda: ours.extend(map(tokenizer.encode_lines, chunks))),
        seconds(lambda: theirs.extend(e.ids for e in batch(lines, add_special_tokens=False))),
    )
    if np.concatenate([each.ids for each in ours]).tolist() != [i for ids in theirs for i in ids]:
        sys.exit("The ids differ.")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    count = parser.parse_args().rounds
    print(f"{common.hardware()}; seconds, median (range)")
    for language, files in CORPORA.items():
        rounds = []
        for _ in range(count):
            with tempfile.TemporaryDirectory() as folder:
                rounds.append(one_round(*map(common.data, files), Path(folder)))
        for work in rounds[0]:
            ours, peer = zip(*(each[work] for each in rounds), strict=True)
            ratio = statistics.median(peer) / statistics.median(ours)
            print(
                f"{language} {work:<45} UER {common.spread(ours, 2)}   "
                f"peer {common.spread(peer, 2)}   {ratio:.2f}x"
            )


if __name__ == "__main__":
    main()
