"""How `check-device` runs its checks. `tests/cuda` plants faults for them to find."""

import os
import time
from functools import partial

from uer.commands.check_device.jobs import Job, run_jobs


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
