"""What a run says before it starts."""

import torch

from uer.distributed.world import World
from uer.model.network import Network
from uer.training.run import Run


def parameter_count(network: torch.nn.Module) -> int:
    return sum(param.numel() for param in network.parameters() if param.requires_grad)


def describe(
    run: Run, network: Network, world: World, precision: str, compiled: bool
) -> list[tuple[str, str]]:
    options, architecture = run.options, run.options.architecture
    batches, sizes = options.batches, architecture.encoder_options
    threads = f"{torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
    device = torch.cuda.get_device_name() if world.device.type == "cuda" else f"CPU, {threads}"
    processes = f"{world.size} processes, each " if world.size > 1 else ""
    lines = [
        ("target", architecture.objective.name),
        (
            "model",
            f"{architecture.encoder_name}, {sizes.layers_num} x {sizes.hidden_size}, "
            f"{len(run.schema.tokenizer):,} tokens, {parameter_count(network):,} parameters",
        ),
        (
            "device",
            f"{processes}{device}; {precision}; {'compiled' if compiled else 'not compiled'}",
        ),
    ]
    parts = [("data", examples) for examples in run.data.training]
    for role, examples in (*parts, *(("held out", held.examples) for held in run.data.held_out)):
        dataset = examples.builder.dataset
        lines.append(
            (role, f"{dataset.name}: {len(examples):,} examples, {dataset.token_count:,} tokens")
        )
        lines += [("note", note) for note in examples.notes()]
    lines += [("note", note) for note in run.data.notes]
    longest, size = architecture.sequences.seq_length, options.update_size
    update = f"one optimizer update of {size} sequences of up to {longest} tokens"
    if size > batches.batch_size:
        factors = batches.batch_size, batches.accumulation_steps, world.size
        update += " (batch size {} x accumulation {} x world size {})".format(*factors)
    lines.append(("step", update))
    if architecture.objective.examples_interact:
        lines.append(("pool", f"examples interact: each has {size - 1} others as negatives"))
    tokens = run.tokens_per_update
    if steps := run.total_steps:
        epochs = steps * size / len(run.data.stream)
        length = f"{steps:,} steps, {epochs:,.2f} epochs, about {steps * tokens:,.0f} tokens"
    else:
        length = f"{options.budget.train_minutes:g} min, about {tokens:,.0f} tokens a step"
    schedule = options.schedule
    return [
        *lines,
        ("length", length),
        (
            "optimizer",
            f"{options.optimization.common.optimizer}, peak rate {schedule.learning_rate:g}, "
            f"{schedule.scheduler} schedule, {schedule.warmup:.0%} warm-up",
        ),
        ("output", str(run.output.final)),
    ]
