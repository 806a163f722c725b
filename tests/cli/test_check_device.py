"""How `check-device` runs its checks. `tests/cuda` plants faults for them to find."""

import os
import time
from functools import partial

import pytest
import torch

from uer.commands.check_device import checks, speed
from uer.commands.check_device.jobs import Job, run_jobs
from uer.training.routes import EAGER


def test_a_crash_a_hang_and_the_deadline_each_cost_only_their_own_check(tmp_path):
    jobs = [
        Job("hang", partial(time.sleep, 1000), most_seconds=1),
        Job("crash", partial(os._exit, 3)),
        Job("sound", partial(abs, -2)),
        Job("slow", partial(time.sleep, 1000)),
        Job("late", partial(abs, -2)),
    ]
    deadline = time.monotonic() + 15
    outcomes = {name: rest for name, *rest in run_jobs(jobs, 2, deadline, [], str(tmp_path))}
    assert outcomes["sound"] == ["ok", 2]
    assert outcomes["crash"] == ["FAIL", "the process died with status 3"]
    assert [outcomes[name][0] for name in ("hang", "slow", "late")] == ["FAIL", *["not run"] * 2]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_recurrent_layers_run_in_half_precision_on_any_cpu(precision):
    checks.passes(["bilm"], EAGER, precision, torch.device("cpu"))


def test_the_share_of_the_matmul_rate_counts_six_operations_for_each_weight(monkeypatch):
    monkeypatch.setattr(speed, "SECONDS_PER_WINDOW", 0)
    found = speed.training_speed(
        speed.Workload("gpt2/mini", 512, 16, 2), EAGER, torch.device("cpu")
    )
    # The head skips a window's last one or two positions.
    assert 0.97 < found.flops_per_token / (6 * (4 * 12 * 256**2 + 512 * 256)) <= 1
    assert found.tokens_per_second > 0 and found.peak_bytes > 2**27
