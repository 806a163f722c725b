"""Linear layers by convolution and with packed weights, against `F.linear`."""

import pytest
import torch
import torch.nn.functional as F

from tests.kernels.support import operators_of, relative_error
from uer.kernels.linear import ACTIVATIONS, PackedWeights, linear, reusing_weights
from uer.kernels.switches import HAS_BFLOAT16_KERNELS, switched


@pytest.fixture(params=["bf16", "fp32 stand-in"])
def packing(request, monkeypatch):
    """Turns packed weights on. The stand-in runs the same oneDNN operators on any CPU."""
    if request.param == "bf16" and not HAS_BFLOAT16_KERNELS:
        pytest.skip("this CPU has no bf16 kernels, so oneDNN cannot pack bf16 weights")
    if request.param != "bf16":
        onednn = torch.ops.mkldnn
        pack, multiply = onednn._reorder_linear_weight, onednn._linear_pointwise
        monkeypatch.setattr(onednn, "_reorder_linear_weight", lambda w, n: pack(w.float(), n))
        monkeypatch.setattr(
            onednn, "_linear_pointwise", lambda x, *rest: multiply(x.float(), *rest).bfloat16()
        )
    with switched(packed_weights=True), torch.autocast("cpu", torch.bfloat16):
        yield


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("rows", "outputs"), [(600, 1), (1100, 24)])
def test_linear_by_convolution(rows, outputs, has_bias):
    """Forced on: without bf16 kernels, torch runs the same convolution slowly."""
    torch.manual_seed(0)
    shapes = [(40, rows), (outputs, 40), (outputs,)][: 2 + has_bias]
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    arguments = [leaves[0].T, *leaves[1:], None][:3]
    plain = F.linear(*arguments)
    upstream = torch.randn_like(plain).abs()
    with switched(convolutions=True):
        with torch.autocast("cpu", torch.bfloat16):
            fast, forward = operators_of(lambda: linear(*arguments).add_(0))
        grads, backward = operators_of(lambda: torch.autograd.grad(fast, leaves, upstream))
    assert "aten::conv2d" in forward
    assert ("aten::conv_transpose2d" in backward) == (rows > 1024)
    wanted = plain, *torch.autograd.grad(plain, leaves, upstream)
    for pair in zip((fast, *grads), wanted, strict=True):
        assert relative_error(*pair) < 0.01


@switched(convolutions=True)
def test_a_gradient_penalty_passes_through_a_convolution():
    torch.manual_seed(0)
    x, weight = (torch.randn(rows, 16, requires_grad=True) for rows in (1100, 8))
    grads = []
    for fast in (True, False):
        with torch.autocast("cpu", torch.bfloat16, fast):
            total = linear(x, weight, None).square().sum()
        penalty = torch.autograd.grad(total, x, create_graph=True)[0].square().sum()
        grads.append(torch.autograd.grad(penalty, weight)[0])
    assert relative_error(*grads) < 0.02


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("rows", [1, 600])
def test_a_weight_is_packed_once_for_all_calls(packing, rows, has_bias):
    torch.manual_seed(0)
    x, weight, kept = torch.randn(40, rows).T, torch.randn(24, 40), PackedWeights()
    bias = torch.randn(48)[::2] if has_bias else None
    for is_first in (True, False):
        with reusing_weights(kept), reusing_weights():
            fast, operators = operators_of(lambda: linear(x, weight, bias))
        assert "mkldnn::_linear_pointwise" in operators
        assert ("mkldnn::_reorder_linear_weight" in operators) == is_first
        assert (
            relative_error(fast, x.double() @ weight.double().T + (bias if has_bias else 0)) < 0.01
        )


def test_linear_follows_a_changed_weight(packing):
    x, weight, kept = torch.ones(2, 4), torch.nn.Parameter(torch.ones(3, 4)), PackedWeights()
    with reusing_weights(kept):
        assert linear(x, weight, None)[0].tolist() == [4, 4, 4]
    weight.data[1] = 0
    with reusing_weights(kept):
        assert linear(x, weight, None)[0].tolist() == [4, 0, 4]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_fused_into_the_product(packing, activation):
    x = torch.linspace(-5, 5, 64).bfloat16().view(8, 8)
    with reusing_weights():
        fused, operators = operators_of(lambda: linear(x, torch.eye(8), None, activation))
    assert "mkldnn::_linear_pointwise" in operators
    # Tight enough to tell the two forms of GELU apart.
    plain = ACTIVATIONS[activation].function(x.float())
    torch.testing.assert_close(fused.float(), plain, rtol=0.005, atol=1e-5)
