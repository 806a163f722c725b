"""One process's part in a run: build it from its spec, restore any checkpoint, then loop."""

import contextlib
import dataclasses
import threading
from typing import Any

import torch

from uer import storage
from uer.distributed.world import World
from uer.errors import UerError
from uer.kernels.compiler import lasting_cache
from uer.kernels.memory import keeping_freed_memory
from uer.logs.reporter import LoggingReporter, Reporter
from uer.logs.terminal import printable
from uer.model.network import Network
from uer.model.transfer import continue_from
from uer.storage.watching import Watch, blaming_damage, explaining_bus_errors
from uer.training import plan
from uer.training.cadence import NEVER, Cadence, Moment
from uer.training.checkpoints import Found, RunFiles
from uer.training.data import RunData
from uer.training.feed import Feed
from uer.training.identity import Identity
from uer.training.loop import Loop
from uer.training.recorder import Recorder
from uer.training.routing import choose_route
from uer.training.spec import RunSpec
from uer.training.step import Updater

# These do not decide the result, but ranks that differed in them would wait for each other forever.
SAME_ON_ALL_RANKS = (
    "batch_size", "sharding", "compile", "activation_checkpointing", "report_steps", "eval_steps",
    "eval_epochs", "save_checkpoint_steps", "save_checkpoint_minutes",
)  # fmt: skip
Checkpoint = dict[str, Any]


def train(spec: RunSpec, world: World, stop: threading.Event) -> None:
    paths = [file.path for file in (*spec.datasets, *spec.held_out)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(blaming_damage(paths))
        stack.enter_context(explaining_bus_errors(paths))
        stack.enter_context(keeping_freed_memory())
        # The caller's own random numbers go on as if the run had not reseeded them.
        stack.enter_context(
            torch.random.fork_rng([world.device] if world.device.type == "cuda" else [])
        )
        data = RunData.open(spec)
        files = stack.enter_context(contextlib.closing(RunFiles(spec, Identity.of(spec, data))))
        _require_same_run_on_all_ranks(spec, files.identity, world)
        found = world.on_first(files.claim)
        if not found.finished:
            # Each machine may have its own copy of the data, so its first rank verifies it.
            verifies = world.rank % spec.placement.local_size == 0
            watch = stack.enter_context(Watch(paths, verifies))
            recorder = _build(spec, data, files, found, world, stack)
            stack.callback(recorder.reporter.close)
            updater, workers = recorder.updater, spec.compute.workers(world.device.type)
            feed = Feed(data.stream, spec.batches, world, updater.forward.shapes, workers)
            stack.callback(feed.close)
            Loop(updater, feed, recorder.cadence, recorder, watch).run(stop)


def _build(
    spec: RunSpec,
    data: RunData,
    files: RunFiles,
    found: Found,
    world: World,
    stack: contextlib.ExitStack,
) -> Recorder:
    """What must last as long as the run goes on the `stack`."""
    checkpoint = _read_checkpoint(found, world)
    network, lines = _new_network(spec, data)
    start, evaluated, notes = Moment(), NEVER, [*spec.notes, *found.notes]
    if checkpoint:
        _restore_weights(network, checkpoint)
        start = Moment(checkpoint["step"], checkpoint["elapsed"], checkpoint["tokens"])
        evaluated = Moment(*checkpoint["evaluated"])
        lines = [("resuming", f"at step {start.step:,}, from {found.checkpoint}")]
    network.to(world.device).train()

    precision = _choose_precision(spec, world, checkpoint)
    if spec.compute.compile == "on" or world.device.type != "cpu":
        stack.enter_context(lasting_cache(world.rank // spec.placement.local_size))
    was_compiled = bool(checkpoint and checkpoint["settings"]["compile"] == "on")
    forward, faults = choose_route(spec, data, network, world, precision, was_compiled)
    stack.enter_context(forward.route.switches())
    notes += faults
    updater = Updater(forward, spec.optimization, world, spec.compute.sharding)
    if checkpoint:
        updater.restore(checkpoint)

    settings = spec.values | data.input_form
    settings |= {"precision": precision, "compile": "on" if forward.route.compiles else "off"}
    settings |= {"device": world.device.type, "world_size": world.size}
    reporter = Reporter()
    if world.rank == 0:
        resumed_step = start.step if checkpoint else None
        reporter = LoggingReporter(files.logs, settings, resumed_step, spec.reports.quiet)
    lines = [*plan.describe(spec, data, forward, settings), *(("note", n) for n in notes), *lines]
    reporter.say("".join(printable(f"{label:<10} {text}") + "\n" for label, text in lines))
    cadence = Cadence(spec, data, start, evaluated)
    return Recorder(updater, cadence, files, reporter, settings, found)


def _new_network(spec: RunSpec, data: RunData) -> tuple[Network, plan.Lines]:
    """With the same weights in every process, and what the plan should say of them."""
    torch.manual_seed(spec.batches.seed % 2**64)
    if spec.source:
        network, transfer = continue_from(spec.source, spec.architecture, data.schema)
        return network, [("weights", f"from {spec.source.name}: {transfer}")]
    datasets = [each.builder.dataset for each in data.training]
    return spec.architecture.fresh_network(data.schema, spec.init, datasets), []


def _require_same_run_on_all_ranks(spec: RunSpec, identity: Identity, world: World) -> None:
    shared = {name: spec.values[name] for name in SAME_ON_ALL_RANKS}
    first, *others = world.all_gather(
        dataclasses.replace(identity, settings=identity.settings | shared)
    )
    for rank, other in enumerate(others, 1):
        changes = other.changes_since(first)
        if other.plugins != first.plugins:
            changes.append("the plugins' source differs")
        if changes:
            raise UerError(
                f"Rank {rank} does not match rank 0: {'; '.join(changes[:5])}. "
                "Use the same data and command on every machine."
            )


def _read_checkpoint(found: Found, world: World) -> Checkpoint | None:
    if found.checkpoint and not found.checkpoint.exists():
        raise UerError(
            f"Rank {world.rank} cannot see {found.checkpoint}. To resume on several machines, "
            "put the output on a file system that they share, or copy that file to each."
        )
    return storage.load(found.checkpoint, "checkpoint") if found.checkpoint else None


def _restore_weights(network: Network, checkpoint: Checkpoint) -> None:
    try:
        network.load_state_dict(checkpoint["weights"])
    except RuntimeError as error:
        raise UerError(
            f"The checkpoint no longer fits the plugin. Pass --overwrite. {error}"
        ) from None


def _choose_precision(spec: RunSpec, world: World, checkpoint: Checkpoint | None) -> str:
    """Rank 0's choice. A run that resumes keeps the one it had, if this device has that too."""
    precision = spec.compute.resolve(world.device.type)
    before = checkpoint and checkpoint["settings"]
    if before and before["device"] == world.device.type and spec.compute.precision == "auto":
        precision = precision if before["precision"] == "bf16" else before["precision"]
    return world.all_gather(precision)[0]
