"""Times contestants in turn, each in a process of its own so that its peak memory is its own.

A contestant is a function that works for ever, and calls `lap(amount)` after each piece of work.
"""

import contextlib
import multiprocessing
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

Contestant = Callable[["Laps"], None]


@dataclass(frozen=True)
class Pace:
    warm_up: int
    timed: int
    """Laps in a round."""
    rounds: int

    @property
    def laps(self) -> int:
        return self.warm_up + self.rounds * self.timed


@dataclass
class Result:
    rates: list[float] = field(default_factory=list)
    memory: int = 0


def _resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Laps:
    """The contestant's side: reports each round's rate, and waits there for its next turn."""

    def __init__(self, pipe, pace: Pace) -> None:
        self.pipe, self.pace, self.done = pipe, pace, 0
        self.amount, self.start, self.imports = 0.0, _clock(), _resident("VmRSS")

    def __call__(self, amount: float) -> None:
        self.done, self.amount = self.done + 1, self.amount + amount
        timed = self.done - self.pace.warm_up
        if timed < 0 or timed % self.pace.timed:
            return
        rate = self.amount / (_clock() - self.start)
        on_gpu = torch.cuda.is_initialized()
        peak = torch.cuda.max_memory_allocated() if on_gpu else _resident("VmHWM") - self.imports
        self.pipe.send((rate, peak))
        if self.pipe.recv() == "end":
            sys.exit()
        self.amount, self.start = 0.0, _clock()


def _compete(contestant: Contestant, pipe, pace: Pace) -> None:
    try:
        contestant(Laps(pipe, pace))
    except Exception:
        pipe.send(traceback.format_exc())


@contextlib.contextmanager
def _started(contestant: Contestant, pace: Pace) -> Iterator:
    context = multiprocessing.get_context("spawn")
    own, theirs = context.Pipe()
    process = context.Process(target=_compete, args=(contestant, theirs, pace))
    process.start()
    theirs.close()
    try:
        yield own
    finally:
        with contextlib.suppress(OSError):
            own.send("end")
        process.join()


def _receive(pipe, name: str) -> tuple[float, int]:
    if isinstance(answer := pipe.recv(), str):
        raise RuntimeError(f"{name} failed:\n{answer}")
    return answer


def race(contestants: dict[str, Contestant], pace: Pace) -> dict[str, Result]:
    """Contestants warm up in the order given. Only one of them ever runs at a time."""
    results, pipes = {name: Result() for name in contestants}, {}
    with contextlib.ExitStack() as running:
        for name, contestant in contestants.items():
            pipes[name] = running.enter_context(_started(contestant, pace))
            _receive(pipes[name], name)
        for _ in range(pace.rounds):
            for name, pipe in pipes.items():
                pipe.send("go")
                rate, results[name].memory = _receive(pipe, name)
                results[name].rates.append(rate)
    return results
