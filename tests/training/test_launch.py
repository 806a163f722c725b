import contextlib
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
import torch

import uer
from tests.support import PLUGIN, TINY, losses, metrics, script, start, train, wait_until, write
from uer.distributed.connection import explaining_failures
from uer.distributed.placement import LaunchOptions, place, require_kernels

RUN = TINY | {
    "dropout": 0,
    "total_steps": 5,
    "learning_rate": 3e-3,
    "report_steps": 1,
    "valid_fraction": 0.2,
}
ENDLESS = TINY | {
    "total_steps": 10**6,
    "world_size": 2,
    "report_steps": 1,
    "output_model_path": "model.bin",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def finish(process):
    """The pipes close only when every process that inherited them has ended."""
    output, errors = process.communicate(timeout=120)
    return process.returncode, output, errors


def two_commands(launcher, words):
    if launcher == "machines":
        address = f"tcp://127.0.0.1:{free_port()}"
        shared = ["--world_size", "2", "--master_ip", address, "--backend", "gloo", "--gpu_ranks"]
        return [start([*each, *shared, str(rank)]) for rank, each in enumerate(words)]
    # The variables that Slurm's srun documents for a step of two tasks on one node.
    step = {
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_TASKS_PER_NODE": "2",
        "SLURM_JOB_ID": "9",
        "SLURM_STEP_ID": "0",
    }
    ranks = ({"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "TMPDIR": os.getcwd()} for rank in "01")
    return [
        start(each, env=os.environ | step | rank) for each, rank in zip(words, ranks, strict=True)
    ]


def two_ranks(launcher, words):
    if launcher == "torchrun":
        local = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        return [start([sys.executable, "-m", "torch.distributed.run", *local, *words[1:]])]
    if launcher == "mpirun":
        if not shutil.which("mpirun"):
            pytest.skip("mpirun is not installed")
        local = ["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
        return [start(["mpirun", *local, "-np", "2", *words])]
    return two_commands(launcher, [words, words])


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_a_rank_that_raises_ends_a_launchers_job(documents, launcher, monkeypatch):
    monkeypatch.setenv("FAULT", "error 0.5 1 1")
    words = script("pretrain", **RUN, dataset_path=documents, plugin=PLUGIN, target="faulty")
    (process,) = two_ranks(launcher, words)
    status, _, errors = finish(process)
    assert status != 0
    assert "ValueError: planted" in errors


@pytest.mark.parametrize("launcher", ["machines", "srun", "torchrun", "mpirun"])
def test_each_launcher_gives_the_losses_of_one_process(documents, launcher):
    run = RUN | {
        "config_path": write(
            "two-stages.json", '{"stages": [{"target": "mlm"}, {"target": "bert"}]}'
        )
    }
    words = script(
        "pretrain", **run, dataset_path=documents, batch_size=4, output_model_path="model.bin"
    )
    processes = two_ranks(launcher, words)
    train(documents, "one.bin", **run)
    results = [finish(process) for process in processes]
    assert [status for status, _, _ in results] == [0] * len(results), results
    assert "".join(output for _, output, _ in results).count("2 processes") == 2
    for split in ("train", "valid"):
        assert losses(split=split) == pytest.approx(losses("one.bin", split), abs=1e-4)


def test_ranks_with_other_settings_refuse_to_train(documents):
    words = [script("pretrain", **RUN, dataset_path=documents, seed=seed) for seed in (1, 2)]
    for status, _, errors in map(finish, two_commands("machines", words)):
        assert (status, "seed was 1, now 2" in errors) == (2, True)
    assert not os.listdir()


def children_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [
        int(child)
        for child in children
        if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()
    ]


def listening_addresses(pid):
    sockets = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    rows = (
        row.split()
        for table in ("tcp", "tcp6")
        for row in Path(f"/proc/net/{table}").read_text().splitlines()[1:]
    )
    return {
        row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets
    }


@pytest.mark.parametrize("event", ["SIGTERM", "ctrl-c", "rank killed", "parent killed"])
def test_whatever_ends_one_process_ends_all(documents, event):
    process = start(
        script(
            "pretrain",
            **ENDLESS,
            dataset_path=documents,
            save_checkpoint_steps=2,
            keep_checkpoints=1,
        )
    )
    try:
        wait_until(lambda: len(metrics()) > 3)
        ranks = children_of(process.pid)
        if event == "SIGTERM":
            assert set().union(*map(listening_addresses, [process.pid, *ranks])) == {"0100007F"}
            with pytest.raises(uer.UerError, match="Another live run"):
                uer.pretrain(**ENDLESS | {"world_size": 1}, batch_size=64, dataset_path=documents)
            process.terminate()
        elif event == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(ranks[1] if event == "rank killed" else process.pid, signal.SIGKILL)
        status, _, errors = finish(process)
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
    saved = max(torch.load(path, weights_only=True)["step"] for path in Path().glob("model.bin-*"))
    if event == "rank killed":
        assert (status, errors.count("\n"), "Rank 1 died (Killed)" in errors) == (1, 1, True)
        assert saved >= metrics()[-1]["step"] - 2
    else:
        assert saved == metrics()[-1]["step"]
    if event in ("SIGTERM", "ctrl-c"):
        assert (status, errors.count("\n"), "not finished" in errors) == (75, 1, True)


def test_the_first_real_error_is_shown_once(documents, monkeypatch, capfd):
    monkeypatch.setenv("FAULT", "error 0.5 1 1")
    with pytest.raises(uer.RunError, match=r"(?s)^Rank 1 failed.*ValueError: planted"):
        train(documents, plugin=PLUGIN, target="faulty", world_size=2)
    assert capfd.readouterr().err == ""


TORCHRUN = {"WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}
SRUN = {
    "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1", "SLURM_JOB_ID": "5",
    "SLURM_STEP_TASKS_PER_NODE": "2(x2)", "SLURM_STEP_ID": "1",
    "SLURM_STEP_NODELIST": "gpu[03-04,09],big1",
}  # fmt: skip
ONE_TASK_EACH = {"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "SLURM_LOCALID": "0"}
MPIRUN = {
    f"OMPI_COMM_WORLD_{name}": value
    for name, value in zip(("SIZE", "RANK", "LOCAL_RANK", "LOCAL_SIZE"), "4312", strict=True)
}


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


@pytest.mark.parametrize(
    ("typed", "env", "ranks", "rendezvous"),
    [
        ({"gpu_ranks": [1]}, {}, {0: 1}, None),
        ({"world_size": 2, "gpu_ranks": [0, 1], "master_ip": "tcp://a:1"}, {}, {0: 0, 1: 1}, None),
        ({"world_size": 4, "gpu_ranks": [2, 3], "master_ip": "a:1"}, {}, {2: 0, 3: 1}, "tcp://a:1"),
        ({}, TORCHRUN | SRUN, {3: 1}, "env://"),
        ({}, SRUN, {3: 1}, "tcp://gpu03:20081"),
        ({"master_ip": "tcp://a:1"}, MPIRUN, {3: 1}, "tcp://a:1"),
        ({"world_size": 2}, SRUN | {"SLURM_PTY_PORT": "4"}, {0: 0, 1: 1}, None),
        ({"world_size": 8}, SRUN | ONE_TASK_EACH, {6: 0, 7: 1}, "tcp://gpu03:20081"),
        (
            {"world_size": 2},
            {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"},
            {0: 0, 1: 1},
            None,
        ),
    ],
)
def test_ranks_and_their_devices(two_gpus, typed, env, ranks, rendezvous):
    placement = place(LaunchOptions(**typed), env=env)
    assert (placement.ranks, placement.rendezvous, placement.backend) == (ranks, rendezvous, "nccl")


@pytest.mark.parametrize(
    ("typed", "env", "message"),
    [
        ({"world_size": 8}, {}, "need 8 GPUs"),
        ({"world_size": 2, "gpu_ranks": [2, 3]}, {}, "not GPU numbers"),
        ({"world_size": 2, "gpu_ranks": [0, 0]}, {}, "distinct"),
        ({"world_size": 4, "gpu_ranks": [0, 1]}, {}, "--master_ip"),
        ({"world_size": 4, "gpu_ranks": [0], "master_ip": "host"}, {}, "tcp://host:port"),
        ({"world_size": 2, "device": "cpu", "backend": "nccl"}, {}, "needs GPUs"),
        ({"world_size": 8}, TORCHRUN, "torchrun started 4"),
        ({"world_size": 8}, SRUN, "srun started 4"),
        ({"world_size": 2}, SRUN | ONE_TASK_EACH, "srun started 4"),
        ({}, MPIRUN, "--master_ip"),
    ],
)
def test_an_impossible_layout_fails_at_once(two_gpus, typed, env, message):
    with pytest.raises(uer.UerError, match=message):
        place(LaunchOptions(**typed), env=env)


def test_the_sample_falls_back_to_the_cpu(two_gpus):
    assert place(LaunchOptions(world_size=8), may_use_cpu=True, env={}).device_type == "cpu"


def test_a_task_that_sees_one_gpu_takes_it(two_gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert place(LaunchOptions(), env=SRUN).ranks == {3: 0}
    with pytest.raises(uer.UerError, match="need 2 GPUs"):
        place(LaunchOptions(), env=TORCHRUN)


@pytest.mark.parametrize(
    ("card", "built_for", "runs"),
    [
        ((7, 0), ["sm_75", "sm_80", "compute_120"], False),
        ((8, 9), ["sm_80", "sm_86", "sm_90"], True),
        ((10, 0), ["sm_80", "sm_90a"], False),
        ((12, 0), ["sm_90", "compute_90"], True),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_a_card_without_kernels_is_refused(card, built_for, runs):
    with contextlib.nullcontext() if runs else pytest.raises(uer.UerError, match="Install a build"):
        require_kernels(card, built_for)


def test_an_nccl_error_keeps_its_cause():
    text = "NCCL error in: NCCLUtils.cpp\nncclSystemError\nLast error:\n/dev/shm is full"
    with pytest.raises(uer.RunError) as caught, explaining_failures():
        raise torch.distributed.DistBackendError(text)
    assert str(caught.value) == text
