import json
import math

import numpy as np
import pytest
import torch

import uer
from tests.support import shared
from uer.optim.clipping import Clipping
from uer.optim.lamb import Lamb
from uer.optim.muon import Muon
from uer.optim.optimization import Optimization
from uer.optim.schedules import Schedule
from uer.settings import Settings

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("fused", [True, False])
def test_bertadam_follows_the_2019_trajectory(fused):
    golden = json.loads(shared("uer-py/optimizers/bertadam_2019.json").read_text())
    given = golden["hyperparameters"]
    params = {name: torch.tensor(values) for name, values in golden["start"].items()}
    groups = [{"params": [p], "weight_decay": given["weight_decay"][n]} for n, p in params.items()]
    optimizer = uer.BertAdam(groups, fused=fused)
    schedule = Schedule(given["learning_rate"], given["warmup"], "bert")
    for done, step in enumerate(golden["steps"]):
        for name, param in params.items():
            param.grad = torch.tensor(step["grads"][name])
        Clipping().apply([param.grad for param in params.values()])
        for group in optimizer.param_groups:
            group["lr"] = schedule.rate(done / given["total_steps"])
        optimizer.step()
        for name, param in params.items():
            torch.testing.assert_close(param, torch.tensor(step["params"][name]), atol=1e-6, rtol=0)


def bertadam_change(w, m, v, t):
    return m / (np.sqrt(v) + 1e-6) + 0.1 * w


def lamb_change(w, m, v, t):
    u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-6) + 0.1 * w
    return min(np.linalg.norm(w) / np.linalg.norm(u) if w.any() and u.any() else 1, 10) * u


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "extra", "change"),
    [
        (uer.BertAdam, {}, bertadam_change),
        (uer.BertAdam, {"fused": False}, bertadam_change),
        (Lamb, {}, lamb_change),
    ],
)
def test_optimizers_equal_their_formulas_in_float64(kind, extra, change, device):
    rng = np.random.default_rng(0)
    # Zero weights and huge ones reach the two ends of LAMB's trust ratio.
    ws = [rng.normal(size=(5, 7)), np.zeros(9), 1e3 * rng.normal(size=40)]
    params = [torch.tensor(w, device=device) for w in ws]
    optimizer = kind(params, lr=0.05, weight_decay=0.1, **extra)
    ms, vs = [0, 0, 0], [0, 0, 0]
    for t in range(1, 9):
        for i, param in enumerate(params):
            g = rng.normal(size=ws[i].shape) * 10.0 ** rng.integers(-7, 1)
            param.grad = torch.tensor(g, device=device)
            ms[i], vs[i] = 0.9 * ms[i] + 0.1 * g, 0.999 * vs[i] + 0.001 * g**2
            ws[i] = ws[i] - 0.05 * change(ws[i], ms[i], vs[i], t)
        optimizer.step()
    for param, w in zip(params, ws, strict=True):
        np.testing.assert_allclose(param.cpu(), w, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fused", [True, False])
def test_a_flagged_step_changes_nothing(fused, device):
    param = torch.ones(3, device=device)
    param.grad = torch.full_like(param, math.nan)
    optimizer = uer.BertAdam([param], fused=fused)
    optimizer.found_inf = torch.ones((), device=device)
    optimizer.step()
    assert param.tolist() == [1, 1, 1]
    assert not any(moment.any() for moment in optimizer.state[param].values())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "norms"),
    [("tensor", [1, 0.5]), ("global", [12 / 12.0104, 0.5 / 12.0104]), ("none", [12, 0.5])],
)
def test_clipping_undoes_the_loss_scale(kind, norms, device):
    grads = [torch.full((4,), 8 * value, device=device) for value in (6.0, 0.25)]
    assert Clipping(kind).apply(grads, 8.0)[1].item() == pytest.approx(math.hypot(12, 0.5))
    assert [grad.norm().item() for grad in grads] == pytest.approx(norms, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("linear", [1, 0.75, 0.5]),
        ("cosine", [1, 0.5 + 0.5**1.5, 0.5]),
        ("polynomial", [1, 0.5625, 0.25]),
        ("constant", [1, 1, 1]),
        ("inverse_sqrt", [1, 0.5**0.5, (1 / 3) ** 0.5]),
        ("wsd", [1, 1, 1]),
        ("bert", [0.8, 0.6, 0.4]),
    ],
)
def test_schedules(name, rates):
    found = [Schedule(1, 0.2, name).rate(progress) for progress in (0, 0.1, 0.2, 0.4, 0.6)]
    assert found == pytest.approx([0, 0.5, *rates])


@pytest.mark.parametrize(("share", "rates"), [(0.4, [1, 0.5, 0]), (1, [0.5, 0.25, 0])])
def test_wsd_decays_over_its_share_or_from_the_end_of_the_warm_up(share, rates):
    schedule = Schedule(1, 0.2, "wsd", decay_share=share)
    assert [schedule.rate(progress) for progress in (0.6, 0.8, 1)] == pytest.approx(rates)


@pytest.mark.parametrize("device", DEVICES)
def test_muon_follows_torchs_own_and_skips_a_flagged_step(device):
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in [(16, 48), (48, 16), (16, 48), (9,)]]
    ours, theirs = ([start.to(where, copy=True) for start in starts] for where in (device, "cpu"))
    common = {"lr": 0.02, "weight_decay": 0.1}
    optimizer = Muon([{"params": ours[:3], "is_hidden": True}, {"params": ours[3:]}], **common)
    oracles = [
        torch.optim.Muon(theirs[:3], adjust_lr_fn="match_rms_adamw", **common),
        torch.optim.AdamW(theirs[3:], eps=1e-6, **common),
    ]
    for fails in (False, False, True, False, False):
        for one, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(other) * (math.nan if fails else 1)
            one.grad = other.grad.to(device, copy=True)
        optimizer.found_inf = torch.tensor(float(fails), device=device)
        for each in [optimizer] if fails else [optimizer, *oracles]:
            each.step()
    for start, one, other in zip(starts, ours, theirs, strict=True):
        assert (one.cpu() - other).norm() < 0.03 * (other - start).norm()
    assert [len(optimizer.state[param]) for param in ours] == [1, 1, 1, 3]


def test_muon_orthogonalises_only_the_matrices_inside_layers():
    options = uer.TransformerOptions(8, layers_num=1, position_embedding="relative_learned")
    params = dict(uer.TransformerEncoder(options, 9).named_parameters())
    groups = Optimization(Settings({"optimizer": "muon"})).parameter_groups(params)
    hidden = {param for group in groups if group["is_hidden"] for param in group["params"]}
    assert [name.split(".")[-2] for name, param in params.items() if param in hidden] == [
        "query", "key", "value", "output", "up", "down",
    ]  # fmt: skip
