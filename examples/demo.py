"""Trains a small model for a minute on Python's own language reference, then fills some masks."""

import re
import shutil
from pydoc_data.topics import topics

import uer

FOLDER = "out/demo"
QUESTIONS = [
    "The return [MASK] leaves the current function call.",
    "If an exception is [MASK], the finally clause is executed.",
    "The object [MASK] be an instance of the class.",
]


def prose(topic):
    """The paragraphs of a help topic that are sentences, not code or tables."""
    paragraphs = (part for part in topic.split("\n\n") if re.match(r"\s*[A-Z][^|>]*[.:]\s*$", part))
    return " ".join(" ".join(paragraphs).replace('"', "").replace("*", "").split())


def main(epochs=16):
    shutil.rmtree(FOLDER, ignore_errors=True)
    # Topics repeat each other, and a repeated sentence would be in training and held-out text.
    seen, documents = set(), []
    for topic in sorted(topics.values(), key=len):
        sentences = dict.fromkeys(re.split(r"(?<=\.) (?=[A-Z])", prose(topic)))
        documents.append([sentence for sentence in sentences if sentence not in seen])
        seen.update(sentences)
    uer.preprocess(filter(any, documents), dataset_path=f"{FOLDER}/dataset.pt", vocab_size=1500)
    model = uer.pretrain(
        dataset_path=f"{FOLDER}/dataset.pt",
        output_model_path=f"{FOLDER}/model.bin",
        config_path="recipes/modern_tiny",
        seq_length=64,
        valid_fraction=0.05,
        epochs=epochs,
        report_steps=10_000,
    )
    losses = [line["loss_mlm"] for line in model.history if line["split"] == "valid"]
    print("\nHeld-out masked-token loss:", " ".join(f"{loss:.2f}" for loss in losses))
    for question, (candidates,) in zip(QUESTIONS, model.fill_mask(QUESTIONS, top_k=3), strict=True):
        print(f"{question}\n    " + ", ".join(f"{token} {p:.0%}" for token, p in candidates))


if __name__ == "__main__":
    main()
