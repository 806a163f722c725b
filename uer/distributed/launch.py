"""Starts this machine's processes, connects them, and ends them all if one fails."""

import atexit
import contextlib
import datetime
import functools
import multiprocessing.connection
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from uer.distributed.placement import Placement, is_loopback
from uer.distributed.world import World
from uer.errors import Interrupted, RunError, UerError
from uer.plugins import load_plugins

Work = Callable[[World, threading.Event], None]
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
SECONDS_TO_CLOSE = 10
TIMEOUT = datetime.timedelta(minutes=30)
MEMORY_ADVICE = (
    "Lower --batch_size and raise --accumulation_steps to match, or try "
    "--activation_checkpointing, --sharding optimizer or a shorter --seq_length."
)


class LostContact(RunError):
    """Another process failed first, and its error is the one to show."""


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
        raise Interrupted("Stopped outside training. Run the same command to continue.") from None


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
        raise Interrupted("Stopped outside training. Run the same command to continue.")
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
        _disconnect()


def _run_rank(rank: int, placement: Placement, rendezvous: str, work: Work) -> bool:
    stop = threading.Event()
    with _explained():
        world = _connect(rank, placement, rendezvous)
        with _on_stop_signal(stop.set):
            work(world, stop)
            return world.all_sum([stop.is_set()])[0] > 0


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        text = str(error)
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in text:
            raise RunError(f"Out of memory. {MEMORY_ADVICE}") from None
        if isinstance(error, dist.DistError) or "gloo/transport" in text:
            raise LostContact(
                f"Lost contact with another process ({text.splitlines()[0]}). Its own output "
                "says why. Run the same command to continue from the last checkpoint."
            ) from None
        raise


def _connect(rank: int, placement: Placement, rendezvous: str) -> World:
    device = torch.device("cpu")
    if placement.device_type == "cuda":  # First of all, or every rank would touch GPU 0.
        device = torch.device("cuda", placement.ranks[rank])
        torch.cuda.set_device(device)
    size = placement.world_size
    if size == 1:
        return World(device=device)
    if dist.is_initialized():
        # A later run in one process, such as the next stage, cannot meet at the same store again.
        return World(rank, size, device, _control_group())
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // placement.local_size, 1))
    if placement.local_size == size or is_loopback(rendezvous):
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    how: dict[str, Any] = {"init_method": rendezvous}
    if is_loopback(rendezvous):
        how = {"store": _loopback_store(rendezvous, rank, size)}
    dist.init_process_group(placement.backend, rank=rank, world_size=size, timeout=TIMEOUT, **how)
    atexit.register(_disconnect)
    return World(rank, size, device, _control_group())


@functools.cache
def _control_group() -> Any:
    return dist.new_group(backend="gloo", timeout=TIMEOUT)


def _disconnect() -> None:
    _control_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def _loopback_store(url: str, rank: int, size: int) -> dist.Store:
    """Left to itself, a store listens on every interface, whatever address it is given."""
    parsed = urllib.parse.urlparse(url)
    host, port, listener = socket.gethostbyname(parsed.hostname or ""), parsed.port or 0, None
    if rank == 0:
        try:
            listener = socket.create_server((host, port)).detach()
        except OSError as error:
            raise UerError(f"--master_ip {url}: {error.strerror}. Choose another port.") from None
    return dist.TCPStore(host, port, size, rank == 0, TIMEOUT, master_listen_fd=listener)
