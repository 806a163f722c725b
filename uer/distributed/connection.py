"""Connects one rank to the others, and says why if that fails."""

import atexit
import contextlib
import datetime
import functools
import os
import socket
import sys
import threading
import urllib.parse
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from uer.distributed.placement import Placement, is_loopback, require_kernels
from uer.distributed.world import World
from uer.errors import Interrupted, RunError, UerError

SECONDS_OF_SILENT_WAITING = 60
TIMEOUT = datetime.timedelta(minutes=30)
MEMORY_ADVICE = (
    "Lower --batch_size and raise --accumulation_steps to match, or try "
    "--activation_checkpointing, --sharding optimizer or a shorter --seq_length."
)


class LostContact(RunError):
    """Another process failed first, and its error is the one to show."""


@contextlib.contextmanager
def leaving_at_once_on_failure() -> Iterator[None]:
    """Destroying a process group at exit would block while other ranks are in a collective."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Interrupted):  # All ranks raise that together.
            atexit.unregister(disconnect)
        raise


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        text = str(error).strip()
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in text:
            raise RunError(f"Out of memory. {MEMORY_ADVICE}") from None
        if "NCCL" in text and "ncclRemoteError" not in text:  # The cause is on a later line.
            raise RunError(text) from None
        if isinstance(error, dist.DistError) or "gloo/transport" in text:
            raise LostContact(
                f"Lost contact with another process ({text}). Its own output "
                "says why. Run the same command to continue from the last checkpoint."
            ) from None
        raise


def connect(rank: int, placement: Placement, rendezvous: str) -> World:
    device = torch.device("cpu")
    if placement.device_type == "cuda":  # First of all, or every rank would touch GPU 0.
        device = torch.device("cuda", placement.ranks[rank])
        torch.cuda.set_device(device)
        require_kernels(torch.cuda.get_device_capability(), torch.cuda.get_arch_list())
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
    with _saying_if_slow(f"Rank {rank} is waiting for all {size} ranks to meet at {rendezvous}."):
        how: dict[str, Any] = {"init_method": rendezvous}
        if is_loopback(rendezvous):
            how = {"store": _loopback_store(rendezvous, rank, size)}
        dist.init_process_group(
            placement.backend, rank=rank, world_size=size, timeout=TIMEOUT, **how
        )
    atexit.register(disconnect)
    return World(rank, size, device, _control_group())


@contextlib.contextmanager
def _saying_if_slow(message: str) -> Iterator[None]:
    timer = threading.Timer(SECONDS_OF_SILENT_WAITING, print, [message], {"file": sys.stderr})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@functools.cache
def _control_group() -> Any:
    return dist.new_group(backend="gloo", timeout=TIMEOUT)


def disconnect() -> None:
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
