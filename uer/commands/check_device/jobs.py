"""Runs each check in a process of its own, so that a crash or a hang costs only that check."""

import collections
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple

import torch

from uer.kernels.compiler import lasting_cache
from uer.plugins import load_plugins

SECONDS_TO_EXIT = 5


class Job(NamedTuple):
    name: str
    work: Callable[[], Any]
    """It raises if the check fails."""
    most_seconds: float = 200
    """If it has had longer than this by the deadline, it is taken to hang."""


class Outcome(NamedTuple):
    name: str
    status: Literal["ok", "FAIL", "not run"]
    result: Any


class Fault(Exception):
    """A check's own finding, which needs no traceback."""


def run_jobs(
    jobs: Sequence[Job], at_once: int, deadline: float, plugins: Sequence[str], folder: str
) -> Iterator[Outcome]:
    """Outcomes as they come. At the deadline, by `time.monotonic`, all that is left is dropped."""
    context, waiting = multiprocessing.get_context("spawn"), collections.deque(jobs)
    running: dict[Any, tuple[Job, Any, float]] = {}
    try:
        while (waiting or running) and (seconds := deadline - time.monotonic()) > 0:
            while waiting and len(running) < at_once:
                job, (ours, theirs) = waiting.popleft(), context.Pipe(duplex=False)
                arguments = pickle.dumps(job.work), plugins, folder, at_once > 1, theirs
                process = context.Process(target=_child, args=arguments)
                process.start()
                theirs.close()
                running[ours] = job, process, time.monotonic()
            for pipe in multiprocessing.connection.wait(list(running), seconds):
                job, process, _ = running.pop(pipe)
                yield Outcome(job.name, *_receive(pipe, process))
    finally:
        for _, process, _ in running.values():
            _end(process)
    for job, _, started in running.values():
        hangs = (seconds := deadline - started) > job.most_seconds
        yield Outcome(job.name, "FAIL" if hangs else "not run", f"no end after {seconds:.0f} s")
    yield from (Outcome(job.name, "not run", None) for job in waiting)


def _receive(pipe: Any, process: Any) -> tuple[Any, Any]:
    try:
        return pipe.recv()
    except EOFError:
        process.join(SECONDS_TO_EXIT)
        return "FAIL", f"the process died with status {process.exitcode}"
    finally:
        process.join(SECONDS_TO_EXIT)
        _end(process)


def _end(process: Any) -> None:
    """With the ranks and the compilers that it has started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()


def _child(
    work: bytes, plugins: Sequence[str], folder: str, shares_cores: bool, pipe: Connection
) -> None:
    os.setpgrp()
    if shares_cores:
        torch.set_num_threads(1)
        os.environ.update(OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1")
    try:
        load_plugins(plugins)
        os.chdir(tempfile.mkdtemp(dir=folder))
        with lasting_cache(0):
            pipe.send(("ok", pickle.loads(work)()))
    except Fault as fault:
        pipe.send(("FAIL", str(fault)))
    except Exception:
        pipe.send(("FAIL", traceback.format_exc().strip()))
