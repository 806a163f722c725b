"""Trains each target on real text, and sets its held-out loss beside the best blind guess.

The blind guess ignores the input: it gives each label its frequency in the training examples.
Flags after the names of runs, such as `--seed 1`, go to `pretrain.py`.
"""

import argparse
import collections
import math
import shlex
import shutil
import subprocess
from pathlib import Path

import common

import uer
from uer.data.stream import build_examples

ENGLISH = "--corpus_path en_docs.train.txt --vocab_size 8192"
TINY = "--config_path recipes/modern_tiny"
CHINESE = "--corpus_path zh_docs.txt --vocab_size 8192 --valid_fraction 0.05"
ARTICLES = f"{ENGLISH} --valid_corpus_path en_docs.valid.txt"
TATOEBA = (
    "--corpus_path en_zh_tatoeba.train.tsv --valid_corpus_path en_zh_tatoeba.dev.tsv "
    "--vocab_size 4000 --tgt_vocab_size 4000"
)
RUNS = {
    "mlm": f"{ENGLISH} {TINY} --total_steps 500",
    "bert": f"{ENGLISH} --config_path bert/tiny --heads_num 4 --total_steps 500",
    "nsp": f"{CHINESE} --config_path bert/tiny --heads_num 4 --total_steps 500",
    "lm": f"{ENGLISH} --config_path recipes/llama_tiny --total_steps 250",
    "bilm": f"{ENGLISH} --config_path elmo/mini --total_steps 100",
    "cls": f"--corpus_path zh_cls.txt --valid_corpus_path zh_cls.dev.tsv {TINY} --epochs 1",
    "s2s": f"{TATOEBA} --config_path transformer/mini --epochs 3",
}
PLUGIN_RUNS = {
    "sop": f"{ENGLISH} {TINY} --segments_num 2 --seq_length 64 --total_steps 400",
    "electra": f"{ENGLISH} {TINY} --mask_rate 0.15 --generator_divisor 2 --total_steps 200",
    "span_corruption": f"{ENGLISH} {TINY} --total_steps 200",
    "simcse": f"{ENGLISH} --config_path bert/tiny --total_steps 200",
    "data2vec": f"{ENGLISH} {TINY} --total_steps 200",
    "entity_masking": "--corpus_path en_ner.train.tsv --valid_corpus_path en_ner.dev.tsv "
    f"{TINY} --epochs 3",
}
GPT2 = "--config_path gpt2/mini --full_sentences"
PRESET_RUNS = {
    "bert-mini": f"{ARTICLES} --config_path bert/mini --epochs 0.85",
    "gpt2-mini": f"{ARTICLES} {GPT2} --epochs 0.594",
    "llama-mini": f"{ARTICLES} --config_path recipes/llama_mini --epochs 0.594",
    "llama-mini-short": f"{ARTICLES} --config_path recipes/llama_mini --epochs 0.343",
    "chinese": f"{CHINESE} --config_path bert/mini --epochs 1",
    "wide": f"{ARTICLES} --config_path bert/small --epochs 0.15",
    "deep": f"{ARTICLES} --config_path bert/mini --layers_num 12 --epochs 0.1",
    "short": f"{ARTICLES} --config_path bert/tiny --epochs 0.38",
    "long": f"{ARTICLES} --config_path bert/tiny --epochs 3.8",
}


def blind_loss(model: uer.Model) -> float:
    name = model.file.name
    valid = [*Path().glob(f"{name}.valid.pt")]
    _, data = common.run_data(
        **common.keywords(model), dataset_path=f"{name}.dataset.pt", valid_dataset_path=valid
    )

    def labels(examples) -> dict[str, collections.Counter]:
        counts = collections.defaultdict(collections.Counter)
        for example in build_examples(examples, range(len(examples)), key=0):
            for term, (values, _) in example.terms.items():
                counts[term].update((values[:, 0] if values.ndim == 2 else values).tolist())
        return counts

    seen, total = labels(data.training[0]), 0.0
    for term, held in labels(data.held_out[0].examples).items():
        mass = seen[term].total() + len(seen[term] | held) / 2
        total -= (
            sum(n * math.log((seen[term][y] + 0.5) / mass) for y, n in held.items()) / held.total()
        )
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=[*RUNS, *PLUGIN_RUNS, *PRESET_RUNS])
    options, more_flags = parser.parse_known_args()
    for name in options.runs:
        folder = f"out/learning/{''.join([name, *more_flags])}"
        output = f"{folder}/model.bin"
        shutil.rmtree(folder, ignore_errors=True)  # A finished run would keep its own defaults.
        words = shlex.split((RUNS | PLUGIN_RUNS | PRESET_RUNS)[name])
        words = [common.data(f"corpora/{w}") if w.endswith((".txt", ".tsv")) else w for w in words]
        if name not in PRESET_RUNS:
            words += ["--target", name]
        if name in PLUGIN_RUNS:
            words += ["--plugin", str(common.ROOT / f"examples/{name}.py"), "--world_size", "2"]
        command = common.command("pretrain", output_model_path=output, eval_steps=10**6)
        subprocess.run([*command, *words, *more_flags, "--quiet"], check=True)
        model = uer.load(output)
        first, *_, last = common.metrics(Path(output), "valid")
        blind = f", blind guess {blind_loss(model):.3f}" if name in RUNS else ""
        scores = ", ".join(
            f"{k} {v:.3f}" for k, v in last.items() if "acc" in k or "_" in k or "perp" in k
        )
        change = f"{first['loss']:.3f} to {last['loss']:.3f}{blind}"
        spent = f"{common.metrics(Path(output), 'train')[-1]['tokens']:,} tokens"
        print(name, *more_flags, f"{change} in {spent}, {last['elapsed']:.0f} s; {scores}")


if __name__ == "__main__":
    main()
