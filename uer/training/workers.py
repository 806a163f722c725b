"""Processes that call one function for this one, and answer in the order of the requests."""

import contextlib
import gc
import itertools
import multiprocessing
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import torch

from uer.distributed.launch import STOP_SIGNALS
from uer.errors import RunError, UerError

T = TypeVar("T")
DIED = (
    "A process that builds batches died. Run the same command to continue from the last "
    "checkpoint. If memory ran out, lower --loader_workers."
)


class WorkerFailure(Exception):
    """Holds the traceback of an error in a worker, since the error itself may not pickle."""


class Workers(Generic[T]):
    """Forked, they share the mapped data, and know the classes that a notebook has defined.

    Each has a pipe of its own, so that either side notices at once if the other dies.
    """

    def __init__(self, function: Callable[..., T], count: int) -> None:
        fork = multiprocessing.get_context("fork")
        self.pipes, self.processes = list[Connection](), []
        for _ in range(count):
            ours, theirs = fork.Pipe()
            self.pipes.append(ours)
            process = fork.Process(target=_serve, args=(function, theirs, self.pipes))
            process.start()
            theirs.close()
            self.processes.append(process)
        self.turns = itertools.cycle(self.pipes)

    def submit(self, *arguments: Any) -> Callable[[], T]:
        """Returns a function that waits for the result. Call those in order."""
        pipe = next(self.turns)
        with contextlib.suppress(OSError):  # Waiting for the result reports it.
            pipe.send(arguments)

        def result() -> T:
            try:
                answer = pipe.recv()
            except (EOFError, OSError):
                raise RunError(DIED) from None
            if isinstance(answer, Exception):
                raise answer
            return answer

        return result

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.join()


def _serve(function: Callable[..., Any], pipe: Connection, inherited: list[Connection]) -> None:
    gc.freeze()  # Freeing one of the parent's GPU tensors would crash this process.
    torch.set_num_threads(1)
    for number in STOP_SIGNALS:  # A scheduler signals every process, but only the rank may react.
        signal.signal(number, signal.SIG_IGN)
    for each in inherited:
        each.close()
    with contextlib.suppress(EOFError, OSError):
        while True:
            arguments = pipe.recv()
            pipe.send(_answer(function, arguments))


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except UerError as error:
        return error
    except Exception:
        return WorkerFailure(traceback.format_exc())
