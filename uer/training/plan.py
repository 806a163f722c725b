"""The plan: what a run says before it starts."""

from collections.abc import Mapping
from typing import Any

import torch

from uer.data.findings import what_was_read
from uer.data.shapes import token_count_of
from uer.training.data import RunData
from uer.training.passes import Pass
from uer.training.spec import RunSpec

Lines = list[tuple[str, str]]
"""A label and a text for each."""


def parameter_count(network: torch.nn.Module) -> int:
    return sum(param.numel() for param in network.parameters() if param.requires_grad)


def describe(spec: RunSpec, data: RunData, forward: Pass, settings: Mapping[str, Any]) -> Lines:
    """`settings` are the run's, with each `auto` resolved."""
    model = "{encoder}, {layers_num} x {hidden_size}".format_map(settings)
    sizes = (
        f"{len(data.schema.tokenizer):,} tokens, {parameter_count(forward.network):,} parameters"
    )
    optimizer = (
        "{optimizer}, peak rate {learning_rate:g}, {scheduler} schedule, {warmup:.0%} warm-up"
    )
    return [
        ("target", spec.architecture.objective.name),
        ("model", f"{model}, {sizes}"),
        ("device", _device(settings, spec.placement.local_size)),
        *_compiled(forward),
        *_datasets(data),
        *_update(spec),
        ("length", _length(spec, data)),
        ("optimizer", optimizer.format_map(settings)),
        ("output", spec.output.output_model_path),
    ]


def _device(settings: Mapping[str, Any], local_size: int) -> str:
    threads = f"{torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
    device = torch.cuda.get_device_name() if settings["device"] == "cuda" else f"CPU, {threads}"
    processes = f"{settings['world_size']} processes, each " if settings["world_size"] > 1 else ""
    compiled = "compiled" if settings["compile"] == "on" else "not compiled"
    gpus = torch.cuda.device_count() if settings["device"] == "cuda" else 0
    idle = f"; {local_size} of this machine's {gpus} GPUs" if gpus > local_size else ""
    return f"{processes}{device}; {settings['precision']}; {compiled}{idle}"


def _compiled(forward: Pass) -> Lines:
    if not forward.shapes:
        return [("compiled", "layer by layer, for any shape")] if forward.route.compiles else []
    sizes = " or ".join(f"{token_count_of(shape):,}" for shape in forward.shapes.usual)
    how = "replayed as CUDA graphs, " if forward.route.replays else ""
    return [("compiled", f"the whole step, {how}for micro-batches padded to {sizes} tokens")]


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
    return lines + _mixture(data) + [("note", note) for note in data.notes]


def _mixture(data: RunData) -> Lines:
    drawn = data.total_steps * data.update_size if data.total_steps else len(data.stream)
    unit = "passes" if data.total_steps else "passes in each epoch"
    lines = [
        ("mixture", f"{each.builder.dataset.name}: {100 * share:.3g}% of the examples, "
         f"{share * drawn / len(each):,.2f} {unit}")
        for each, share in zip(data.training, data.stream.mixture.shares, strict=True)
    ]  # fmt: skip
    return lines if len(lines) > 1 else []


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
