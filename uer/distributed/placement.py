"""Which ranks run on this machine, on which devices, and how they find the others."""

import os
import re
import tempfile
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from uer.errors import UerError
from uer.settings import option

# Each launcher's variables for the world's size, the rank, the local rank and the local size.
LAUNCHERS = {
    "torchrun": ("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    "mpirun": tuple(
        f"OMPI_COMM_WORLD_{name}" for name in ("SIZE", "RANK", "LOCAL_RANK", "LOCAL_SIZE")
    ),
    "mpiexec": ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    "srun": ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
}
MOST_LOCAL_RANKS = 256


@dataclass
class DeviceOptions:
    """Device"""

    device: Literal["auto", "cpu", "cuda"] = option("auto", "auto takes GPUs if there are any")

    def device_type(self) -> str:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise UerError("--device cuda: PyTorch finds no GPU here. Use --device cpu.")
        return "cuda" if self.device != "cpu" and torch.cuda.is_available() else "cpu"


@dataclass
class LaunchOptions(DeviceOptions):
    """Processes"""

    world_size: int | None = option(
        None,
        "processes on all machines together; by default 1, or the launcher's number",
        minimum=1,
        maximum=2**16,
    )
    gpu_ranks: list[int] = option(
        [],
        "this machine's ranks, the i-th on GPU i; with one process, the GPU's index",
        minimum=0,
        maximum=2**16,
    )
    master_ip: str | None = option(None, "rank 0's address for other machines: tcp://host:port")
    backend: Literal["auto", "nccl", "gloo"] = option("auto", "auto is NCCL on GPUs, else gloo")


@dataclass(frozen=True)
class Placement:
    world_size: int
    ranks: dict[int, int]
    """The ranks that this command runs, each with the index of its device."""
    local_size: int
    """How many processes share this machine."""
    device_type: str
    backend: str
    rendezvous: str | None
    """None if this command starts every rank, and so can choose a private file."""
    launcher: str | None = None

    @property
    def spawns(self) -> bool:
        return len(self.ranks) > 1

    @property
    def is_whole(self) -> bool:
        """Whether this command runs every rank."""
        return len(self.ranks) == self.world_size


def place(
    options: LaunchOptions, may_use_cpu: bool = False, env: Mapping[str, str] = os.environ
) -> Placement:
    """Refuses an impossible placement before any process starts or connects."""
    launcher = _launcher(env)
    rendezvous: str | None
    if launcher:
        size, ranks, local_size, rendezvous = _under_launcher(launcher, options, env)
    else:
        size, ranks, local_size, rendezvous = _by_flags(options)
    if len(ranks) > MOST_LOCAL_RANKS:
        raise UerError(
            f"One machine runs at most {MOST_LOCAL_RANKS} processes. Lower --world_size."
        )
    device = options.device_type()
    if device == "cuda":
        found = torch.cuda.device_count()
        # A scheduler or a wrapper may show each task only its own GPU.
        if launcher not in (None, "torchrun") and found == 1 and len(ranks) == 1:
            ranks = dict.fromkeys(ranks, 0)
        if (needed := max(ranks.values()) + 1) > found:
            if not (may_use_cpu and options.device == "auto" and not launcher):
                raise UerError(
                    f"These ranks need {needed} GPUs on this machine, which has {found}. "
                    "Lower --world_size, or use --device cpu."
                )
            device = "cpu"
    if options.backend == "nccl" and device == "cpu":
        raise UerError("--backend nccl needs GPUs. Leave it out, or use --backend gloo.")
    default = "nccl" if device == "cuda" else "gloo"
    backend = default if options.backend == "auto" else options.backend
    return Placement(size, ranks, local_size, device, backend, rendezvous, launcher)


def require_kernels(capability: tuple[int, int], built_for: Sequence[str]) -> None:
    """Refuses a card that is too old or too new for this build of PyTorch."""
    card = capability[0] * 10 + capability[1]
    builds = re.findall(r"(sm|compute)_(\d+)", " ".join(built_for))
    # Binaries serve later cards of their own generation, and PTX all later cards.
    oldest = {"sm": capability[0] * 10, "compute": 0}
    if builds and not any(oldest[kind] <= int(number) <= card for kind, number in builds):
        raise UerError(
            f"This PyTorch has kernels for {', '.join(built_for)}, but the GPU is sm_{card}. "
            "Install a build for it from pytorch.org, such as the CUDA 12.6 one for a V100."
        )


def _launcher(env: Mapping[str, str]) -> str | None:
    for name, (size, rank, local_rank, _) in LAUNCHERS.items():
        # The shell of `srun --pty bash` is one task, and no other task runs the command.
        is_shell = name == "srun" and "SLURM_PTY_PORT" in env
        if int(env.get(size, 1)) > 1 and rank in env and local_rank in env and not is_shell:
            return name
    return None


def _by_flags(options: LaunchOptions) -> tuple[int, dict[int, int], int, str | None]:
    size, ranks = options.world_size or 1, options.gpu_ranks
    if size == 1 and len(ranks) <= 1:
        return 1, {0: ranks[0] if ranks else 0}, 1, None
    if len(set(ranks)) < len(ranks) or max(ranks, default=0) >= size:
        raise UerError(
            f"--gpu_ranks must be distinct ranks below --world_size {size}. They are not GPU "
            "numbers; choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    local = {rank: index for index, rank in enumerate(ranks or range(size))}
    if len(local) == size:
        if not ranks and options.master_ip and not is_loopback(_address(options.master_ip)):
            raise UerError("--master_ip needs --gpu_ranks, to say which ranks run on this machine.")
        return size, local, size, None
    if not options.master_ip:
        raise UerError(
            f"--gpu_ranks names {len(local)} of {size} ranks. Give --master_ip tcp://host:port so "
            "that the other machines can find rank 0, or lower --world_size."
        )
    return size, local, len(local), _address(options.master_ip)


def _under_launcher(
    launcher: str, options: LaunchOptions, env: Mapping[str, str]
) -> tuple[int, dict[int, int], int, str]:
    # Slurm spells the local size like "8(x2)".
    size, rank, local_rank, local_size = (
        int(re.split(r"\D", env.get(name, "1"))[0]) for name in LAUNCHERS[launcher]
    )
    # A task that has a machine to itself may start a rank for each GPU.
    per_task, rest = divmod(options.world_size or size, size)
    if options.gpu_ranks or rest or (per_task > 1 and (local_size > 1 or launcher == "torchrun")):
        raise UerError(
            f"{launcher} started {size} processes, so leave out --world_size and --gpu_ranks."
        )
    job = [env[name] for name in ("SLURM_JOB_ID", "SLURM_STEP_ID") if name in env]
    if launcher == "torchrun":
        rendezvous = "env://"
    elif local_size == size and launcher == "mpirun" and "PMIX_SERVER_TMPDIR" in env:
        rendezvous = f"file://{env['PMIX_SERVER_TMPDIR']}/uer-{env.get('PMIX_NAMESPACE', '')}"
    elif local_size == size and launcher == "srun":
        name = "-".join([*job, env.get("SLURM_RESTART_COUNT", "0")])
        rendezvous = f"file://{tempfile.gettempdir()}/uer-{os.getuid()}-{name}"
    elif options.master_ip:
        rendezvous = _address(options.master_ip)
    elif "MASTER_ADDR" in env:
        rendezvous = _address(f"{env['MASTER_ADDR']}:{env.get('MASTER_PORT', 29500)}")
    elif launcher == "srun":
        # The first host of a list such as "gpu[03-05,09],cpu1", on a port that the job suggests.
        host = re.sub(r"\[(\d+)[^\]]*\]", r"\1", env["SLURM_STEP_NODELIST"]).split(",")[0]
        rendezvous = f"tcp://{host}:{20000 + (int(job[0]) * 16 + int(job[-1])) % 10000}"
    else:
        raise UerError(f"Under {launcher}, give rank 0's address as --master_ip tcp://host:port.")
    ranks = {rank * per_task + index: local_rank + index for index in range(per_task)}
    return size * per_task, ranks, local_size * per_task, rendezvous


def _address(given: str) -> str:
    url = given if "://" in given else f"tcp://{given}"
    if not re.fullmatch(r"tcp://[^/\s]+:\d{1,5}|file:///.+", url):
        raise UerError(f"--master_ip {given} must have the form tcp://host:port.")
    return url


def is_loopback(url: str) -> bool:
    host = urllib.parse.urlparse(url).hostname or ""
    return host in ("localhost", "::1") or host.startswith("127.")
