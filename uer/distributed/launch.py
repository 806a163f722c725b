"""Starts this machine's processes, and ends them all if one fails."""

import contextlib
import multiprocessing.connection
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from uer.distributed.connection import (
    MEMORY_ADVICE,
    LostContact,
    connect,
    disconnect,
    explaining_failures,
    leaving_at_once_on_failure,
)
from uer.distributed.placement import Placement
from uer.distributed.world import World
from uer.errors import Interrupted, RunError, UerError
from uer.plugins import load_plugins

Work = Callable[[World, threading.Event], None]
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
SECONDS_TO_CLOSE = 10
STOPPED_OUTSIDE_TRAINING = "Stopped outside training. Run the same command to continue."


def launch(placement: Placement, work: Work, plugins: Sequence[str] = ()) -> bool:
    """Runs `work` as each of this command's ranks. A single rank runs in this process.

    Spawned ranks import `plugins` before they unpickle `work`. Returns whether a stop signal came
    too late to interrupt the work.
    """
    if not placement.spawns:
        return _run_rank(next(iter(placement.ranks)), placement, placement.rendezvous or "", work)
    with tempfile.TemporaryDirectory(prefix="uer-") as folder:
        children = torch.multiprocessing.start_processes(
            _child,
            (placement, folder, plugins, pickle.dumps(work)),
            len(placement.ranks),
            join=False,
        ).processes
        try:
            return _supervise(dict(zip(placement.ranks, children, strict=True)), Path(folder))
        finally:
            for child in children:
                child.kill()
                child.join()


@contextlib.contextmanager
def _on_stop_signal(
    action: Callable[[], None], signals: Sequence[int] = STOP_SIGNALS
) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = signals if in_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: action()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Signalled(BaseException):
    """Not an Exception, so that nothing on the way takes it for a fault and carries on."""


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Outside training there is nothing to save, but a scheduler still needs status 75."""

    def stop() -> None:
        raise _Signalled

    try:
        with _on_stop_signal(stop, (signal.SIGTERM, signal.SIGUSR1)):
            yield
    except _Signalled:
        raise Interrupted(STOPPED_OUTSIDE_TRAINING) from None


def _supervise(children: dict[int, Any], folder: Path) -> bool:
    signalled = threading.Event()

    def forward() -> None:
        signalled.set()
        for child in children.values():
            child.terminate()

    with _on_stop_signal(forward):
        while True:
            codes = {rank: child.exitcode for rank, child in children.items()}
            if None not in codes.values() or any(codes.values()):
                break
            running = [child.sentinel for rank, child in children.items() if codes[rank] is None]
            multiprocessing.connection.wait(running)
    errors = sorted(pickle.loads(file.read_bytes()) for file in folder.glob("*.error"))
    if errors and isinstance(errors[0][-1], Interrupted):
        for child in children.values():  # All are stopping, and rank 0 has logs to close.
            child.join(SECONDS_TO_CLOSE)
    if errors and not isinstance(errors[0][-1], LostContact):
        raise errors[0][-1]
    if signalled.is_set() and any(codes.values()):
        raise Interrupted(STOPPED_OUTSIDE_TRAINING)
    for rank, child in children.items():
        if errors:
            child.join(1)  # A process closes its sockets a moment before it counts as dead.
        if child.exitcode and not (folder / f"{rank}.error").exists():
            how = signal.strsignal(-child.exitcode) if child.exitcode < 0 else child.exitcode
            raise RunError(
                f"Rank {rank} died ({how}), so all were stopped. Run the same command to continue "
                f"from the last checkpoint. If memory ran out: {MEMORY_ADVICE}"
            )
    if errors:
        raise errors[0][-1]
    return signalled.is_set()


def _child(
    index: int, placement: Placement, folder: str, plugins: Sequence[str], pickled_work: bytes
) -> None:
    rank = list(placement.ranks)[index]

    def fail(error: BaseException) -> None:
        if not isinstance(error, UerError):
            error = RunError(f"Rank {rank} failed:\n{''.join(traceback.format_exception(error))}")
        record = Path(folder, f"{rank}.partial")
        with contextlib.suppress(OSError):
            record.write_bytes(
                pickle.dumps((isinstance(error, LostContact), time.time(), rank, error))
            )
            record.rename(record.with_suffix(".error"))
        sys.stdout.flush()
        os._exit(error.exit_status)  # Tidying up could wait for ranks that never answer.

    # torch has the kernel send SIGINT when the parent dies, which stops a run like Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parent = multiprocessing.parent_process()
    if parent and parent.is_alive():
        try:
            load_plugins(plugins)
            work = pickle.loads(pickled_work)
            _run_rank(rank, placement, placement.rendezvous or f"file://{folder}/store", work)
        except Exception as error:
            fail(error)
        disconnect()


def _run_rank(rank: int, placement: Placement, rendezvous: str, work: Work) -> bool:
    stop = threading.Event()
    with explaining_failures(), leaving_at_once_on_failure():
        world = connect(rank, placement, rendezvous)
        with _on_stop_signal(stop.set):
            work(world, stop)
            return world.all_sum([stop.is_set()])[0] > 0
