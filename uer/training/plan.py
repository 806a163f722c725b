"""The plan: what a run says before it starts."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from uer.data.dataset import Dataset
from uer.data.ranges import BLOCK
from uer.training.data import RunData
from uer.training.spec import RunSpec

Lines = list[tuple[str, str]]
"""A label and a text for each."""
MOST_CLASSES_SHOWN, LONGEST_CLASS_SHOWN = 50, 60
# Control characters, line separators, and what reverses the direction of the text after it.
UNPRINTABLE = re.compile("[\\0-\\x1f\\x7f-\\x9f\\u2028-\\u202e\\u2066-\\u2069\\ud800-\\udfff]")


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def what_was_read(dataset: Dataset) -> Lines:
    """What reading the corpus showed, and the classes with their counts in the whole dataset."""
    lines = list(dataset.summary.get("findings", {}).items())
    for column, names in dataset.content["names"].items():
        counts = _class_counts(dataset, column)
        shown = sorted(np.argsort(-counts, kind="stable")[:MOST_CLASSES_SHOWN])
        classes = ", ".join(f"{names[i][:LONGEST_CLASS_SHOWN]} ({counts[i]:,})" for i in shown)
        lines.append(
            (column, f"{len(names):,} values: {classes}{', ...' * (len(names) > len(shown))}")
        )
    return lines


def _class_counts(dataset: Dataset, column: str) -> np.ndarray:
    """Of records for a label, and of words for a tag."""
    content = dataset.content
    ids = (content["labels"] | content["tags"])[column].numpy()
    counts = np.zeros(len(content["names"][column]), np.int64)
    for start in range(0, len(ids), BLOCK):
        block = ids[start : start + BLOCK]
        if column in content["tags"]:
            block = block[dataset.word_starts(np.arange(start, start + len(block)))]
        counts += np.bincount(block, minlength=len(counts))
    return counts


def parameter_count(network: torch.nn.Module) -> int:
    return sum(param.numel() for param in network.parameters() if param.requires_grad)


def describe(
    spec: RunSpec, data: RunData, network: torch.nn.Module, settings: Mapping[str, Any]
) -> Lines:
    """`settings` are the run's, with each `auto` resolved."""
    model = "{encoder}, {layers_num} x {hidden_size}".format_map(settings)
    sizes = f"{len(data.schema.tokenizer):,} tokens, {parameter_count(network):,} parameters"
    optimizer = (
        "{optimizer}, peak rate {learning_rate:g}, {scheduler} schedule, {warmup:.0%} warm-up"
    )
    lines = [
        ("target", spec.architecture.objective.name),
        ("model", f"{model}, {sizes}"),
        ("device", _device(settings)),
        *_datasets(data),
        *_update(spec),
        ("length", _length(spec, data)),
        ("optimizer", optimizer.format_map(settings)),
        ("output", spec.output.output_model_path),
    ]
    return [(printable(label), printable(text)) for label, text in lines]


def _device(settings: Mapping[str, Any]) -> str:
    threads = f"{torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
    device = torch.cuda.get_device_name() if settings["device"] == "cuda" else f"CPU, {threads}"
    processes = f"{settings['world_size']} processes, each " if settings["world_size"] > 1 else ""
    compiled = "compiled" if settings["compile"] == "on" else "not compiled"
    return f"{processes}{device}; {settings['precision']}; {compiled}"


def _datasets(data: RunData) -> Lines:
    parts = [("data", examples) for examples in data.training]
    parts += [("held out", held.examples) for held in data.held_out]
    lines: Lines = []
    described = set()
    for role, examples in parts:
        dataset = examples.builder.dataset
        sizes = f"{len(examples):,} examples, {dataset.token_count:,} tokens"
        lines.append((role, f"{dataset.name}: {sizes}"))
        if dataset.fingerprint not in described:  # A held-out part is of the same dataset.
            described.add(dataset.fingerprint)
            lines += what_was_read(dataset)
        lines += [("note", note) for note in examples.notes()]
    return lines + [("note", note) for note in data.notes]


def _update(spec: RunSpec) -> Lines:
    size, longest = spec.update_size, spec.architecture.sequences.seq_length
    update = f"one optimizer update of {size} sequences of up to {longest} tokens"
    if size > spec.batches.batch_size:
        factors = (
            spec.batches.batch_size,
            spec.batches.accumulation_steps,
            spec.placement.world_size,
        )
        update += " (batch size {} x accumulation {} x world size {})".format(*factors)
    lines = [("step", update)]
    if spec.architecture.objective.examples_interact:
        lines.append(("pool", f"examples interact: each has {size - 1} others as negatives"))
    return lines


def _length(spec: RunSpec, data: RunData) -> str:
    steps, tokens = data.total_steps, data.tokens_per_update
    if not steps:
        return f"{spec.budget.train_minutes:g} min, about {tokens:,.0f} tokens a step"
    epochs = steps * spec.update_size / len(data.stream)
    return f"{steps:,} steps, {epochs:,.2f} epochs, about {steps * tokens:,.0f} tokens"
