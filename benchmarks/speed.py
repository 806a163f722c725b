"""Prints the speed table: UER and its peers alternate, on the same examples and model sizes."""

import argparse
import tempfile
from pathlib import Path

import common
import contestants
import peers
from race import Pace
from rows import ARTICLES, ENGLISH, MODES, Inference, Training, TwoProcesses, Wait

CHINESE = "vocab/google_zh_vocab.txt"
LARGE = Pace(3, 1, 5)
MINI = {"config_path": "bert/mini"}
LONG = {"seq_length": 512, "batch_size": 8}
WHOLE = {"full_sentences": True}
MLM, GPT2 = MINI | {"target": "mlm"}, {"config_path": "gpt2/mini"}
BASE = {"config_path": "bert/base"}
REVIEWS = {"corpus_path": "corpora/zh_cls.txt", "vocab_path": CHINESE}
CLASSIFIER = MINI | {"target": "cls", "corpus_path": "corpora/sst2.dev.tsv"}
WRITER = GPT2 | {"corpus_path": "corpora/en_docs.valid.txt"}


def fine_tuning(task: str, pace: Pace) -> Training:
    files = {"train_path": f"corpora/{task}.train.tsv", "vocab_path": ENGLISH}
    return Training(MINI, peers.BertClassifier, pace=pace, verb="finetune", files=files)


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
    "finetune-mrpc": fine_tuning("mrpc", Pace(30, 5, 9)),
    "finetune-sst2": fine_tuning("sst2", Pace(60, 15, 9)),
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
        files={"corpus_path": ARTICLES},
    ),
    # With 32 examples, the three contestants together need 22 GB.
    "smollm2": Training(
        {"pretrained_model_path": peers.SMOL_LM, "batch_size": 16} | WHOLE,
        peers.SmolLm,
        1.5,
        LARGE,
        files={"corpus_path": ARTICLES},
    ),
    "predict": Inference("predict", CLASSIFIER, "corpora/mrpc.train.tsv", 2000),
    "embed": Inference("embed", CLASSIFIER, "corpora/en_docs.valid.txt", 2000),
    "embed-long": Inference("embed", CLASSIFIER, "corpora/en_docs.valid.txt", 128, joined=12),
    "embed-one": Inference(
        "embed", CLASSIFIER, "corpora/en_docs.valid.txt", 1, pace=Pace(20, 100, 7)
    ),
    "generate": Inference("generate", WRITER, "corpora/sst2.dev.tsv", 128, {"max_new_tokens": 64}),
    "two-processes": TwoProcesses(),
    "help": Wait(["--help"], "usage:", 0.3),
    "first-step": Wait(["pretrain", "--target", "bert"], "train", 5),
}
GPU_ROWS = {
    "gpu-bert-base-tuned": Training(
        BASE | {"batch_size": 256}, peers.TunedBert, pace=Pace(10, 10, 5)
    ),
    "gpu-gpt2-small": Training(
        {"config_path": "gpt2/small", "batch_size": 16, "seq_length": 1024, "packing": True}
        | {"tokenizer": "bpe", "vocab_size": 50_257},
        peers.Gpt2,
        1.5,
        Pace(10, 10, 5),
        files={"corpus_path": ARTICLES},
    ),
}
HEADER = [
    "Work",
    "UER",
    "Peer",
    "Ratio",
    "Goal",
    "Share of ceiling (GFLOP/s)",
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
    header = [*HEADER, f"Peak MB: {' / '.join(['UER', *given.peers])}"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for name in given.rows or (GPU_ROWS if on_gpu else CPU_ROWS):
        with tempfile.TemporaryDirectory() as folder:
            cells = rows[name].measure(Path(folder), given.peers)
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
