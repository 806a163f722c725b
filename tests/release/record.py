"""Records a release's files and loss curves, which every later version must still reproduce.

Run it once for each release, with that release first on the path:

    PYTHONPATH=path/to/release python tests/release/record.py tests/release/0.1.0
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import uer

RELEASE = Path(uer.__file__).parent.parent
DOCUMENTS = RELEASE / "corpora/documents.txt"
TEXTS = ["the river runs to the sea.", "rain"]
# No dropout, so that a curve does not depend on which kernel draws the masks.
RUN = {"dropout": 0, "seq_length": 24, "batch_size": 8, "learning_rate": 3e-3, "report_steps": 1}
RUN |= {"precision": "fp32", "device": "cpu", "quiet": True, "valid_fraction": 0.2}
# A later release may start faster, and must still compute the same from the same weights.
MODERN = {"config_path": "recipes/modern_tiny", "feedforward_size": 48, "init": "bert"}
GPT2 = {"config_path": "gpt2/mini", "heads_num": 2, "max_seq_length": 32}


def plugin(name):
    return {"target": name, "plugin": f"examples/{name}.py"}


CURVES = {
    "bert": ("documents", {"target": "bert", "heads_num": 2, "scheduler": "linear", "warmup": 0}),
    "mlm": ("documents", {"target": "mlm", "whole_word_masking": True, "packing": True}),
    "mlm-modern": ("documents", MODERN | {"local_window": 3}),
    "mlm-nezha": ("bpe", {"target": "mlm", "position_embedding": "relative_learned"}),
    "nsp": ("documents", {"target": "nsp", "optimizer": "lamb"}),
    "lm": ("bpe", GPT2 | {"full_sentences": True}),
    "lm-gru": ("documents", {"target": "lm", "encoder": "gru"}),
    "lm-gatedcnn": ("documents", {"target": "lm", "encoder": "gatedcnn"}),
    "bilm": ("documents", {"target": "bilm"}),
    "cls": ("labelled", {"target": "cls", "optimizer": "adamw", "clipping": "global"}),
    "regression": ("scored", {"target": "regression"}),
    "ner": ("tagged", {"target": "ner"}),
    "s2s": ("parallel", {"target": "s2s"}),
    "s2s-lstm": ("parallel", {"target": "s2s", "encoder": "bilstm", "decoder": "lstm"}),
    "sop": ("documents", plugin("sop")),
    "electra": ("documents", plugin("electra")),
    "span_corruption": ("documents", plugin("span_corruption") | {"sentinels_num": 6}),
    "simcse": ("documents", plugin("simcse") | {"view_mask_rate": 0.3}),
    "data2vec": ("documents", plugin("data2vec") | {"teacher_decay": 0.5}),
    "entity_masking": ("entities", plugin("entity_masking")),
}
# Each is a function's name and its keywords. A run's files are kept in a folder of its name.
RUNS = {
    "bert": ("pretrain", {"dataset_path": "documents.pt"}),
    "lm": ("pretrain", {"dataset_path": "bpe.pt", **GPT2}),
    "cls": ("finetune", {"train_path": "labelled.tsv", "pretrained_model_path": "bert/model.bin"}),
    "regression": ("pretrain", {"dataset_path": "scored.pt", "optimizer": "lamb"}),
    "ner": ("pretrain", {"dataset_path": "tagged.pt", "encoder": "bilstm"}),
    "s2s": ("pretrain", {"dataset_path": "parallel.pt", "precision": "fp16"}),
    "finished": ("pretrain", {"dataset_path": "theirs.pt", "vocab_path": "vocab.txt"}),
    "stages": ("pretrain", {"dataset_path": "documents.pt", "config_path": "stages.json"}),
    "modern": (
        "pretrain",
        {"dataset_path": "documents.pt", "config_path": "recipes/modern_tiny"}
        | {"feedforward_size": 8, "batch_size": None, "learning_rate": None, "dropout": None},
    ),
    "data2vec": ("pretrain", {"dataset_path": "documents.pt", **plugin("data2vec")}),
}
NOT_KEYWORDS = ("family", "has_pairs", "columns", "output_model_path", "dataset_path")


def write_datasets():
    lines = [line for line in DOCUMENTS.read_text().splitlines() if line][:40]
    scored = [{"text": line[:40], "text_b": line[40:], "label": len(line) / 50} for line in lines]
    tagged = [
        {"text": line, "tags": " ".join("B-X" if len(word) > 5 else "O" for word in line.split())}
        for line in lines
    ]
    shutil.copy(RELEASE / "corpora/labelled.tsv", ".")
    corpora = {
        "documents": (None, {"corpus_path": DOCUMENTS, "vocab_size": 150}),
        "bpe": (None, {"corpus_path": DOCUMENTS, "tokenizer": "bpe", "vocab_size": 300}),
        "labelled": (None, {"corpus_path": "labelled.tsv", "target": "cls", "tokenizer": "space"}),
        "parallel": (
            None,
            {"corpus_path": RELEASE / "corpora/parallel.tsv", "target": "s2s"}
            | {"vocab_size": 100, "tgt_tokenizer": "char"},
        ),
        "scored": (
            scored,
            {"target": "regression", "tokenizer": "sentencepiece", "vocab_size": 90},
        ),
        "tagged": (tagged, {"target": "ner", "vocab_size": 150}),
        "entities": (tagged, plugin("entity_masking") | {"vocab_size": 150}),
    }
    for name, (records, flags) in corpora.items():
        uer.preprocess(records, dataset_path=f"{name}.pt", quiet=True, **flags)
    # A SentencePiece model is large, so the run on this layout gets another tokenizer.
    os.rename("scored.pt", "sentencepiece.pt")
    uer.preprocess(scored, dataset_path="scored.pt", target="regression", tokenizer="char")
    Path("vocab.txt").write_text("\n".join([*uer.SPECIAL_TOKENS.values(), *"abcdefgh"]))
    pairs = (
        (([2, 5 + n % 8, 4, 3, 12 - n % 5, 3], 2), [(2, 5 + n % 7)], n % 2, [4, 6])
        for n in range(40)
    )
    Path("theirs.pt").write_bytes(b"".join(pickle.dumps(pair, 3) for pair in pairs))
    stages = [{"target": "mlm", "learning_rate": 0.01}, {"target": "bert"}]
    Path("stages.json").write_text(json.dumps({"scheduler": "bert", "stages": stages}))
    return [*corpora, "sentencepiece"]


def dataset_contents(name):
    """As `uer inspect` shows them, which spells out tokens, labels and tags."""
    flags = plugin("entity_masking") if name == "entities" else {}
    flags |= {"target": "regression"} if name == "sentencepiece" else {}
    return flags, uer.inspect(f"{name}.pt", examples=3, **flags).split("\n\n")[1:]


def losses(model):
    return [
        {key: value for key, value in line.items() if key.startswith("loss_") or key == "step"}
        for line in model.history
    ]


def record_curve(dataset, flags, scratch):
    sizes = {"hidden_size": 32, "layers_num": 2, "total_steps": 10, "eval_steps": 5}
    output = Path(tempfile.mkdtemp(dir=scratch), "model.bin")
    model = uer.pretrain(
        **RUN | sizes | {"scheduler": "bert"} | flags,
        dataset_path=f"{dataset}.pt",
        output_model_path=output,
    )
    settings = {k: v for k, v in model.settings.items() if k not in NOT_KEYWORDS}
    settings |= {"dataset_path": f"{dataset}.pt", "plugin": flags.get("plugin")}
    return {"settings": settings, "losses": losses(model)}


def record_run(name, verb, flags):
    sizes = {"hidden_size": 8, "layers_num": 1} if verb == "pretrain" else {}
    sizes |= {"max_seq_length": 32} if sizes and "encoder" not in flags else {}
    flags = RUN | sizes | {"total_steps": 6, "save_checkpoint_steps": 3} | flags
    flags["output_model_path"] = f"{name}/model.bin"
    getattr(uer, verb)(**flags)
    model = uer.load(f"{name}/model.bin", precision="fp32", device="cpu")
    results = {"embed": model.embed(TEXTS).tolist()}
    if name in ("cls", "ner", "s2s"):
        results["predict"] = model.predict(TEXTS)
    if name == "lm":
        results["generate"] = model.generate(TEXTS, max_new_tokens=5)
    recorded = {"verb": verb, "flags": flags, "losses": losses(model), "results": results}
    for path in Path(name).iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name.endswith(("-6", "-best")):
            path.unlink()
    return recorded


def main(folder):
    torch.set_num_threads(1)
    folder.mkdir()
    os.chdir(folder)
    Path("examples").symlink_to(RELEASE / "examples")
    with tempfile.TemporaryDirectory() as scratch:
        record = {
            "datasets": {name: dataset_contents(name) for name in write_datasets()},
            "curves": {name: record_curve(*curve, scratch) for name, curve in CURVES.items()},
            "runs": {name: record_run(name, *run) for name, run in RUNS.items()},
        }
    Path("examples").unlink()
    for part, entries in record.items():
        lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        Path(f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
