"""The fused vocabulary loss against a linear layer and cross-entropy."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import uer
from tests.kernels.support import relative_error
from uer.kernels import maxima, vocabulary_loss
from uer.kernels.switches import switched

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def fused(x, weight, bias, labels):
    return uer.Term(*vocabulary_loss.vocabulary_cross_entropy(x, weight, bias, labels))


@given(st.integers(0, 300), st.booleans(), st.sampled_from([1.0, 300.0]), st.booleans())
def test_the_fused_vocabulary_loss(rows, has_bias, scale, in_blocks):
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, requires_grad=True) for shape in ((rows, 8), (70, 8), (70,))
    )
    leaves, bias, labels = (
        [x, weight] + [bias] * has_bias,
        bias if has_bias else None,
        torch.randint(70, (rows,)),
    )
    with pytest.MonkeyPatch.context() as patch, switched(vocabulary_blocks=in_blocks):
        patch.setattr(vocabulary_loss, "CPU_CHUNK", 7000)
        patch.setattr(vocabulary_loss, "BLOCK_STEP", 64)
        patch.setattr(vocabulary_loss, "BLOCK_LOGITS", 1000)
        fast = fused(x * scale, weight, bias, labels)
    plain = uer.cross_entropy(F.linear(x * scale, weight, bias), labels)
    torch.testing.assert_close(fast[:2], plain[:2])
    grads = (torch.autograd.grad(0.3 * term.loss / scale, leaves) for term in (fast, plain))
    torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)


def test_equal_logits_do_not_count_as_right():
    term = fused(torch.zeros(4, 2), torch.ones(9, 2), None, torch.arange(4))
    assert (term.loss.item(), term.correct.item()) == (pytest.approx(4 * math.log(9)), 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_vocabulary_loss_with_barred_tokens_and_equal_ones(dtype):
    torch.manual_seed(0)
    x, weight = torch.randn(1100, 8, requires_grad=True), torch.randn(8).repeat(4096, 1) / 4
    bias = torch.zeros(4096).index_fill(0, torch.arange(2000, 4096), -torch.inf)
    with torch.autocast("cpu", dtype, dtype != torch.float32):
        term = fused(x, weight, bias, torch.arange(1100))
    assert (term.loss.item(), term.correct) == (pytest.approx(1100 * math.log(2000), rel=1e-3), 0)
    assert torch.autograd.grad(term.loss, x, retain_graph=True)[0].abs().max() < 0.02
    with pytest.raises(uer.UerError, match="once"):
        term.loss.backward()


def test_the_vocabulary_loss_refuses_a_gradient_of_its_gradient():
    x = torch.ones(2, 3, requires_grad=True)
    term = fused(x, torch.eye(3), None, torch.arange(2))
    with pytest.raises(uer.UerError, match="cross_entropy"):
        torch.autograd.grad(term.loss, x, create_graph=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("rows", "level"), [(5, 0), (600, -20), (1100, 0), (1100, -70), (40, 70)])
@pytest.mark.parametrize("convolutions", [False, True])
def test_the_vocabulary_loss_in_half_precision_follows_double(
    device, dtype, rows, level, convolutions
):
    torch.manual_seed(0)
    weight, bias = torch.randn(4100, 32) / 4, torch.randn(4100) + level
    labels = torch.randint(4100, (rows,))
    x = torch.randn(rows, 32) + 6 * weight[labels] * (torch.arange(rows) % 2)[:, None]
    leaves = [
        each.to(dtype).to(device, torch.float32).requires_grad_() for each in (x, weight, bias)
    ]
    with torch.autocast(device, dtype), switched(convolutions=convolutions):
        fast = fused(*leaves, labels.to(device))
    logits = F.linear(*(leaf.double() for leaf in leaves))
    plain = F.cross_entropy(logits, labels.to(device), reduction="sum")
    # A logit near 70 has two binary places in bf16, whoever computes it.
    tolerance = 0.01 + abs(level) / 1000
    assert relative_error(fast.loss, plain) < tolerance / 5
    assert abs(fast.correct - (logits.argmax(1).cpu() == labels).sum()) <= tolerance * rows
    for grads in zip(
        *(torch.autograd.grad(each, leaves) for each in (fast.loss, plain)), strict=True
    ):
        assert relative_error(*grads) < tolerance


@given(st.lists(st.lists(st.floats(width=16, allow_nan=False), min_size=3, max_size=3), min_size=1))
def test_row_maxima(rows):
    x = torch.tensor(rows).bfloat16()
    assert torch.equal(maxima.row_maxima(x), x.amax(1))
    assert torch.equal(x[range(len(x)), maxima.row_argmax(x)], x.amax(1))
