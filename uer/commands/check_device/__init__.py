"""`uer check-device`: tests every fast path on this machine, and measures training speed."""

import importlib.metadata
import importlib.util
import math
import platform
import tempfile
import textwrap
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

import uer
from uer.commands.check_device import checks, speed
from uer.commands.check_device.jobs import Job, Outcome, run_jobs
from uer.commands.check_device.peer import peer_speed
from uer.commands.check_target import CheckFailed
from uer.commands.flags import Sections, checked, headed, read_settings
from uer.distributed.placement import DeviceOptions
from uer.kernels.precision import DTYPES, fastest_precision
from uer.plugins import PluginOptions
from uer.registry import TARGETS
from uer.resources import core_count
from uer.settings import option
from uer.training.routes import COMPILED, EAGER, GRAPH, PORTABLE, Route

SECONDS_TO_END = 20
# The share of the time that the checks may take, if speed is measured too.
CHECKS_SHARE = 0.55
MOST_AT_ONCE, GPU_BYTES_PER_JOB = 12, 2**31
PARTS = ("eager", "runs", "compiled", "speed")


@dataclass
class CheckDeviceOptions:
    """Checks"""

    parts: list[Literal["eager", "runs", "compiled", "speed"]] = option(list(PARTS), "what to do")
    target: list[str] = option([], "check these targets, and not the built-in ones")
    minutes: float = option(8.0, "leave out what cannot end within this time", minimum=0.5)


def sections() -> Sections:
    return headed(CheckDeviceOptions, DeviceOptions, PluginOptions)


def check_device(**typed: Any) -> str:
    """Returns a report, or raises CheckFailed with it. Keywords are flags, such as `parts`."""
    lines: list[str] = []
    try:
        lines.extend(_report(typed))
    except CheckFailed as failure:
        raise CheckFailed("\n".join([*lines, str(failure)])) from None
    return "\n".join(lines)


def main(**typed: Any) -> None:
    for line in _report(typed):
        print(line, flush=True)


def _report(typed: dict[str, Any]) -> Iterator[str]:
    started, settings = time.monotonic(), checked(read_settings(typed), sections())
    options, plugins = settings.take(CheckDeviceOptions), settings.take(PluginOptions).plugin
    device = torch.device(
        "cuda:0" if settings.take(DeviceOptions).device_type() == "cuda" else "cpu"
    )
    for name in options.target:
        TARGETS[name]  # Refuses an unknown one.
    seconds, outcomes = 60 * options.minutes - SECONDS_TO_END, list[Outcome]()
    yield from _machine(device)
    with tempfile.TemporaryDirectory(prefix="uer-") as folder:
        deadline = started + seconds * (CHECKS_SHARE if "speed" in options.parts else 1)
        for outcome in run_jobs(
            _checks(options, device), _at_once(device), deadline, plugins, folder
        ):
            outcomes.append(outcome)
            yield _line(outcome)
        if "speed" in options.parts:
            jobs = _speed_jobs(device, _fastest_sound_route(device, outcomes))
            timed = list(run_jobs(jobs, 1, started + seconds, plugins, folder))
            outcomes += timed
            yield from _speed_lines(timed)
    statuses = [outcome.status for outcome in outcomes]
    summary = ", ".join(f"{statuses.count(each)} {each}" for each in sorted(set(statuses)))
    if "FAIL" in statuses:
        raise CheckFailed(f"This device fails its checks: {summary}.")
    advice = " A higher --minutes gives time for the rest." * ("not run" in statuses)
    yield f"{summary}, in {time.monotonic() - started:.0f} s.{advice}"


def _machine(device: torch.device) -> Iterable[str]:
    found = [name for name in ("triton", "transformers") if importlib.util.find_spec(name)]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in found]
    yield ", ".join([f"uer {uer.__version__}", f"torch {torch.__version__}", *versions])
    cpu = f"{core_count()} cores, {torch.backends.cpu.get_cpu_capability()}"
    yield f"Python {platform.python_version()}, {platform.platform()}, {cpu}"
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        yield (
            f"{torch.cuda.device_count()} x {card.name}, {card.total_memory / 2**30:.0f} GiB, "
            f"capability {card.major}.{card.minor}, CUDA {torch.version.cuda}"
        )


def _at_once(device: torch.device) -> int:
    fitting = MOST_AT_ONCE
    if device.type == "cuda":
        fitting = torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_JOB
    return max(min(core_count(), fitting, MOST_AT_ONCE), 1)


def _checks(options: CheckDeviceOptions, device: torch.device) -> list[Job]:
    """What runs do by default comes first, in case time runs out."""
    on_gpu, usual = device.type == "cuda", fastest_precision(device.type)
    # Hardware that lacks bf16 would emulate it, very slowly.
    precisions = [usual, *(each for each in DTYPES if each not in (usual, "bf16"))]
    cases = options.target or [*TARGETS.built_in(), *checks.VARIANTS]
    compiling, jobs = (GRAPH, COMPILED) if on_gpu else (COMPILED,), []

    def passes(route: Route, precision: str, cases: list[str]) -> Job:
        name = f"{route.name}, {precision}: {', '.join(cases)}"
        return Job(name, partial(checks.passes, cases, route, precision, device))

    def optimizers(route: Route) -> Job:
        return Job(
            f"{route.name}: optimizers", partial(checks.optimizers, route, precisions, device)
        )

    if "eager" in options.parts:
        routes = (EAGER, PORTABLE) if on_gpu else (EAGER,)
        jobs += [passes(route, precision, cases) for route in routes for precision in precisions]
        jobs.append(optimizers(EAGER))
    if "runs" in options.parts:
        jobs.append(Job("training, resuming, generating", partial(checks.resuming, device)))
        if not on_gpu or torch.cuda.device_count() > 1:
            name = f"two processes over {'NCCL' if on_gpu else 'gloo'}"
            jobs.append(Job(name, partial(checks.processes, device, "off")))
            jobs += [Job(f"{name}, compiled", partial(checks.processes, device, "on"))] * on_gpu
    if "compiled" in options.parts:
        # Compiling is slow, so each case meets one route and precision, and the first meets all.
        jobs += map(optimizers, compiling)
        jobs += [passes(route, each, cases[:1]) for route in compiling for each in precisions]
        jobs += [passes(compiling[0], usual, [case]) for case in cases[1:]]
    return jobs


def _line(outcome: Outcome) -> str:
    details = f"\n{textwrap.indent(outcome.result, ' ' * 10)}" if outcome.status == "FAIL" else ""
    return f"{outcome.status:<8}{outcome.name}{details}"


def _fastest_sound_route(device: torch.device, outcomes: list[Outcome]) -> Route:
    """The one that a long run would take."""
    failed = [each.name for each in outcomes if each.status == "FAIL"]
    routes = (GRAPH, COMPILED, EAGER, PORTABLE) if device.type == "cuda" else (EAGER,)
    sound = (r for r in routes if not any(name.startswith(r.name) for name in failed))
    return next(sound, routes[-1])


def _speed_jobs(device: torch.device, route: Route) -> list[Job]:
    names = {w: f"{w.preset}, {w.batch_size} x {w.seq_length}" for w in speed.workloads(device)}
    jobs = [Job("matmul", partial(speed.matmul_rate, device))]
    for workload, name in names.items():
        jobs.append(
            Job(f"{name}, {route.name}", partial(speed.training_speed, workload, route, device))
        )
    for workload, name in names.items() if importlib.util.find_spec("transformers") else ():
        jobs.append(Job(f"{name}, compiled transformers", partial(peer_speed, workload, device)))
    # Compiling a large model may take any time.
    return [job._replace(most_seconds=math.inf) for job in jobs]


def _speed_lines(outcomes: list[Outcome]) -> Iterator[str]:
    matmul, *rows = outcomes
    yield (
        f"{_line(matmul)}: {matmul.result / 1e12:.3g} TFLOP/s"
        if matmul.status == "ok"
        else _line(matmul)
    )
    for row in sorted(rows, key=lambda row: row.name.partition(",")[0]):
        if row.status != "ok":
            yield _line(row)
            continue
        rate, peak, flops = row.result
        share = (
            f", {rate * flops / matmul.result:.0%} of matmul"
            if flops and matmul.status == "ok"
            else ""
        )
        yield f"{_line(row)}: {rate:,.0f} tokens/s{share}, peak {peak / 2**30:.1f} GiB"
