"""Trains each target on real text, and sets its held-out loss beside the best blind guess.

The blind guess ignores the input: it gives each label its frequency in the training examples.
"""

import argparse
import collections
import math
import shlex
import subprocess
from pathlib import Path

import common

import uer
from uer.data.stream import build_examples

ENGLISH = "--corpus_path en_docs.train.txt --vocab_size 8192"
TINY = "--config_path recipes/modern_tiny"
RUNS = {
    "mlm": f"{ENGLISH} {TINY} --total_steps 1000",
    "bert": f"{ENGLISH} {TINY} --segments_num 2 --total_steps 1000",
    "nsp": f"--corpus_path zh_docs.txt {TINY} --segments_num 2 --valid_fraction 0.1 "
    "--seq_length 64 --batch_size 32 --learning_rate 5e-4 --total_steps 2000",
    "lm": f"{ENGLISH} --config_path gpt2/mini --layers_num 2 --total_steps 500",
    "bilm": f"{ENGLISH} --config_path elmo/mini --total_steps 250",
    "cls": f"--corpus_path zh_cls.txt --valid_corpus_path zh_cls.dev.tsv {TINY} "
    "--learning_rate 3e-4 --epochs 1 --eval_epochs 1",
    "s2s": "--corpus_path en_zh_tatoeba.train.tsv --valid_corpus_path en_zh_tatoeba.dev.tsv "
    "--vocab_size 4000 --tgt_vocab_size 4000 --config_path transformer/mini "
    "--batch_size 64 --epochs 6",
}
PLUGIN_RUNS = {
    "sop": f"{ENGLISH} {TINY} --segments_num 2 --seq_length 64 "
    "--learning_rate 5e-4 --total_steps 400",
    "electra": f"{ENGLISH} {TINY} --mask_rate 0.15 --generator_divisor 2 --total_steps 200",
    "span_corruption": f"{ENGLISH} {TINY} --total_steps 200",
    "simcse": f"{ENGLISH} --config_path bert/tiny --total_steps 200",
    "data2vec": f"{ENGLISH} {TINY} --total_steps 200",
    "entity_masking": "--corpus_path en_ner.train.tsv --valid_corpus_path en_ner.dev.tsv "
    f"{TINY} --epochs 3",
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
    parser.add_argument("targets", nargs="*", default=[*RUNS, *PLUGIN_RUNS])
    for target in parser.parse_args().targets:
        output = f"out/learning/{target}.bin"
        words = shlex.split((RUNS | PLUGIN_RUNS)[target])
        words = [common.data(f"corpora/{w}") if w.endswith((".txt", ".tsv")) else w for w in words]
        if target in PLUGIN_RUNS:
            words += ["--plugin", str(common.ROOT / f"examples/{target}.py"), "--world_size", "2"]
        command = common.command("pretrain", target=target, output_model_path=output)
        subprocess.run([*command, *words, "--overwrite", "--quiet"], check=True)
        model = uer.load(output)
        first, *_, last = common.metrics(Path(output), "valid")
        blind = f", blind guess {blind_loss(model):.3f}" if target in RUNS else ""
        scores = ", ".join(
            f"{k} {v:.3f}" for k, v in last.items() if "acc" in k or "_" in k or "perp" in k
        )
        change = f"{first['loss']:.3f} to {last['loss']:.3f}{blind}"
        print(f"{target}: {change} in {last['elapsed']:.0f} s; {scores}", flush=True)


if __name__ == "__main__":
    main()
