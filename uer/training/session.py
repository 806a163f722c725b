"""One process's part in a run: agree with the others, build or restore the state, then loop."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

import torch

from uer import storage
from uer.distributed.world import World
from uer.errors import UerError
from uer.kernels.memory import keeping_freed_memory
from uer.model.network import Network
from uer.nn.compiling import accelerate, compiler_fault
from uer.training import plan
from uer.training.loop import Loop
from uer.training.output import differences
from uer.training.reporting import Reporter, Silent
from uer.training.run import Run
from uer.training.updater import Updater


def train(run: Run, world: World, stop: threading.Event, notes: Sequence[str] = ()) -> None:
    _require_agreement(run, world)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(run.output.release)
        cleanup.enter_context(keeping_freed_memory())
        # A caller's own random numbers go on as if the run had not reseeded them.
        cleanup.enter_context(
            torch.random.fork_rng([world.device] if world.device.type == "cuda" else [])
        )
        start = world.on_first(run.output.claim)
        if start.finished:
            return
        if start.checkpoint and not start.checkpoint.exists():
            raise UerError(
                f"Rank {world.rank} cannot see {start.checkpoint}. To resume on several machines, "
                "put the output on a file system that they share, or copy that file to each."
            )
        saved = storage.load(start.checkpoint, "checkpoint") if start.checkpoint else None
        network, transfer = run.new_network()
        if run.options.source:
            run.options.source.weights = {}  # Or a second copy stays in memory for the whole run.
        if saved:
            _restore_weights(network, saved)
        network.to(world.device).train()
        choices = _choose(run, network, world, saved)
        if choices["compile"] == "on" and (fault := compiler_fault(world.device)):
            choices["compile"], notes = "off", [*notes, f"running without compiling: {fault}"]
        precision, compiled = choices["precision"], choices["compile"] == "on"
        accelerate(network, compiled, run.options.compute.activation_checkpointing)

        settings = run.options.values | choices | run.inputs
        reporter = Silent()
        if world.rank == 0:
            resumed_step = saved["step"] if saved else None
            reporter = Reporter(run.output.logs, settings, resumed_step, run.options.reports.quiet)
        cleanup.callback(reporter.close)
        lines = plan.describe(run, network, world, precision, compiled)
        lines += [("note", note) for note in (*notes, *start.notes)]
        if saved:
            lines.append(("resuming", f"at step {saved['step']:,}, from {start.checkpoint}"))
        elif transfer and run.options.source:
            lines.append(("weights", f"from {run.options.source.name}: {transfer}"))
        reporter.say("\n".join(f"{label:<10} {text}" for label, text in lines) + "\n")

        sharded = run.options.compute.sharding == "optimizer"
        updater = Updater(network, run.options.optimization, world, precision, sharded)
        loop = Loop(run, updater, reporter, settings, start.best)
        if saved:
            loop.restore(saved)
        del saved
        loop.train(stop)


def _require_agreement(run: Run, world: World) -> None:
    options = run.options
    own = run.output.identity["settings"] | {"the plugins' source": run.output.identity["plugins"]}
    # Ranks that save or report at different steps would wait for each other for ever.
    shared = (
        "batch_size",
        "sharding",
        "report_steps",
        "eval_steps",
        "eval_epochs",
        "save_checkpoint_steps",
    )
    own |= {name: options.values[name] for name in (*shared, "save_checkpoint_minutes")}
    first, *others = world.everyones(own)
    for rank, other in enumerate(others, 1):
        if changed := differences(first, other):
            raise UerError(
                f"Rank {rank} does not match rank 0: {'; '.join(changed[:5])}. "
                "Use the same data and command on every machine."
            )


def _restore_weights(network: Network, saved: dict[str, Any]) -> None:
    try:
        network.load_state_dict(saved["weights"])
    except RuntimeError as error:
        raise UerError(
            f"The checkpoint no longer fits the plugin. Pass --overwrite. {error}"
        ) from None


def _choose(
    run: Run, network: Network, world: World, saved: dict[str, Any] | None
) -> dict[str, Any]:
    """Settles each `auto`: once for all ranks, and as before if the run resumes on like devices."""
    compute, device = run.options.compute, world.device.type
    flops = 6 * plan.parameter_count(network) * run.tokens_per_update * (run.total_steps or 0)
    compiles = compute.compiles(device, flops / world.size, run.options.budget.train_minutes or 0)
    precision = compute.resolve(device)
    if saved and saved["settings"]["device"] == device and compute.precision == "auto":
        precision = saved["settings"]["precision"]
    return {
        "precision": world.everyones(precision)[0],
        "compile": "on" if compiles else "off",
        "device": device,
        "world_size": world.size,
    }
