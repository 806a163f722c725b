"""Hashed dropout has the statistics of independent draws."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uer.kernels.dropout import dropout, noise_threshold


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_dropout_is_unbiased_independent_and_seeded(dtype):
    x = torch.ones(999, 2048, dtype=dtype, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(x, 0.2, True), dropout(x, 0.2, True)
    assert (first.dtype, first.unique().tolist()) == (dtype, [0, 1.25])
    dropped = (first == 0).double()
    assert dropped.mean() == pytest.approx(0.2, abs=0.001)
    for other in (second, first.roll(1, 0), first.roll(1, 1), first.roll(2, 1)):
        assert (dropped * (other == 0)).mean() == pytest.approx(0.04, abs=0.001)
    # Rows and columns scatter, and resemble each other, as independent draws do.
    for lines in (dropped, dropped.T):
        length = lines.shape[1]
        assert lines.sum(1).var() == pytest.approx(length * 0.16, rel=0.15)
        assert lines.corrcoef().triu(1).square().mean() * 2 == pytest.approx(1 / length, rel=0.15)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(dropout(x, 0.2, True), first)


@given(st.floats(1e-9, 0.99))
def test_dropout_has_its_rate_to_within_a_bit_pattern_or_two(rate):
    every_pattern = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    dropped = (every_pattern <= noise_threshold(rate)).sum()
    assert abs(dropped - rate * 2**16) <= 2


@pytest.mark.parametrize("shape", [(0, 4), (), (3,), (2049, 3)])
def test_dropout_of_odd_shapes(shape):
    result = dropout(torch.ones(shape), 0.5, True)
    assert result.shape == shape and set(result.flatten().tolist()) <= {0, 2}
