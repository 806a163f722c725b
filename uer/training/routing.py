"""Chooses a run's route: the fastest that is asked for, and that proves itself on this device."""

import functools
import gc
import sys
import time
from typing import NamedTuple

import torch

from uer.data.batch import collate
from uer.data.example import Example
from uer.data.shapes import Shapes
from uer.distributed.world import World
from uer.model.network import Network
from uer.nn.basics import Layer
from uer.optim.optimization import Optimization
from uer.training.data import RunData
from uer.training.passes import Pass
from uer.training.proof import Trial, optimizer_disagreement
from uer.training.routes import COMPILED, EAGER, GRAPH, PLAIN, ROUTES, Route
from uer.training.spec import RunSpec

SAMPLED_MICRO_BATCHES = 32
STEPPING_DOWN = "running without"
# Cautious guesses for `--compile auto`: the share of an eager pass that compiling saves, and the
# seconds that it takes, at all and for each layer that it traces.
SAVED_SHARE, SECONDS_TO_COMPILE, SECONDS_FOR_EACH_LAYER = 1 / 3, 30, 5


class Choice(NamedTuple):
    forward: Pass
    notes: list[str]
    """Why the run steps down from each faster route."""


def choose_route(
    spec: RunSpec,
    data: RunData,
    network: Network,
    world: World,
    precision: str,
    was_compiled: bool,
) -> Choice:
    """Every rank must call this, and all take the same route."""

    def say(text: str) -> None:
        if world.rank == 0 and not spec.reports.quiet:
            print(f"uer: {text}", file=sys.stderr)

    micro_batch = functools.partial(_sampled_micro_batch, spec, data)
    objective, wish = spec.architecture.objective, spec.compute.compile
    recompute, is_cpu = spec.compute.activation_checkpointing, world.device.type == "cpu"
    trial = Trial(network, precision, micro_batch, None, recompute, objective.examples_interact)
    compiles = wish == "on" or (wish == "auto" and not is_cpu and was_compiled)
    may_compile = compiles or (wish == "auto" and not is_cpu)
    if may_compile and spec.architecture.takes_fixed_shapes:
        trial.shapes = sampled_shapes(spec, data)
    if may_compile and not compiles:
        compiles = world.all_gather(_compiling_pays(spec, data, trial))[0]
    if compiles:
        say("compiling the step, which can take minutes the first time")
    first = fastest_route(trial) if compiles else EAGER
    notes: list[str] = []
    for route in ROUTES[ROUTES.index(first) : -1]:
        forward = trial.new_pass(route)
        needs_proof = route.compiles or not is_cpu
        faults = world.all_gather(needs_proof and _fault_of(forward, trial, spec.optimization))
        if not any(faults):
            return Choice(forward, notes)
        rank, fault = next((rank, fault) for rank, fault in enumerate(faults) if fault)
        where = f"on rank {rank}, " if world.size > 1 else ""
        notes.append(f"{STEPPING_DOWN} {route.feature}: {where}{fault}")
        say(notes[-1])  # At once, since after some errors a GPU fails at everything.
        del forward
        _free_memory(route)
    return Choice(trial.new_pass(PLAIN), notes)


def sampled_shapes(spec: RunSpec, data: RunData) -> Shapes:
    numbers = range(SAMPLED_MICRO_BATCHES)
    return Shapes([collate(_sampled_micro_batch(spec, data, number)) for number in numbers])


def _sampled_micro_batch(spec: RunSpec, data: RunData, number: int) -> list[Example]:
    """As at points all over the run, since a DataLoader may change with its progress."""
    size, progress = spec.batches.batch_size, number / (SAMPLED_MICRO_BATCHES - 1)
    return data.stream.examples(range(number * size, (number + 1) * size), progress)


def fastest_route(trial: Trial) -> Route:
    """A graph needs fixed shapes, a pass compiled in one piece, and no saving of random states."""
    network = trial.network
    is_whole = all(part.compilable for part in network.modules() if isinstance(part, Layer))
    can_replay = trial.shapes and is_whole and not trial.recompute
    return GRAPH if can_replay and network.encoder.device.type == "cuda" else COMPILED


def _fault_of(forward: Pass, trial: Trial, optimization: Optimization) -> str | None:
    """What goes wrong on this pass's route, if anything."""
    route, fault = forward.route, None
    try:
        if route.compiles and optimization.factory.compilable:
            # First, since it is quick, and shows a missing compiler too.
            fault = optimizer_disagreement(optimization, forward.device, trial.precision, route)
        return fault or trial.fault(forward)
    except Exception as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        return f"{type(error).__name__}: {' '.join(lines[:2])}"


def _free_memory(failed: Route) -> None:
    if failed.compiles:
        torch.compiler.reset()  # Nothing else releases the memory of CUDA graphs.
    gc.collect()
    torch.cuda.empty_cache()


def _compiling_pays(spec: RunSpec, data: RunData, trial: Trial) -> bool:
    seconds = 60 * (spec.budget.train_minutes or 0)
    if data.total_steps:
        try:
            seconds = _seconds_per_pass(trial) * spec.batches.accumulation_steps * data.total_steps
        except Exception:  # The proof of the eager route meets the same error, and reports it.
            return False
    # The proof compiles once more, without dropout. Alike layers share code for any shape.
    layers = (
        trial.network.encoder.style.layers_num * (len(trial.shapes.usual) + 1)
        if trial.shapes
        else 2
    )
    return SAVED_SHARE * seconds > SECONDS_TO_COMPILE + SECONDS_FOR_EACH_LAYER * layers


def _seconds_per_pass(trial: Trial) -> float:
    forward, batch, times = trial.new_pass(EAGER), collate(trial.micro_batch(0)), []
    for _ in range(3):
        started = time.perf_counter()
        trial.run(forward, [batch])  # It reads the losses, and so waits for the device.
        times.append(time.perf_counter() - started)
    return min(times)
