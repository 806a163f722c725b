"""The kernels that store less for the backward pass, against the formulas."""

import pytest
import torch

from tests.kernels.support import encoder_and_batch, relative_error
from uer.kernels.gates import gated_product
from uer.kernels.linear import ACTIVATIONS, linear, reusing_weights
from uer.kernels.norms import rms_norm
from uer.kernels.switches import switched


def plain_rms_norm(x, weight, eps):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("is_fast", [False, True])
def test_rms_norm_and_its_gradients(dtype, tolerance, is_fast):
    torch.manual_seed(0)
    x, upstream = (torch.randn(2, 9, 3, 16) + 1).to(dtype)
    leaves = [x.requires_grad_(), torch.randn(16, requires_grad=True)]
    wide = [each.detach().double().requires_grad_() for each in leaves]
    with switched(fewer_stored_activations=is_fast):
        found, wanted = rms_norm(*leaves, 0.1), plain_rms_norm(*wide, 0.1)
    assert found.dtype == dtype
    ours = found, *torch.autograd.grad(found, leaves, upstream)
    theirs = wanted, *torch.autograd.grad(wanted, wide, upstream.double())
    assert max(map(relative_error, ours, theirs)) < tolerance


@pytest.mark.parametrize("activation", [None, *filter(None, ACTIVATIONS)])
def test_first_and_second_gradients(activation):
    torch.manual_seed(0)
    inputs = [torch.randn(size, dtype=torch.double, requires_grad=True) for size in ((3, 4), (4,))]

    def function(x, y):
        return gated_product(x, x * y, activation) if activation else rms_norm(x, y, 0.1)

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_they_store_less():
    def stored():
        sizes = {}

        def pack(tensor):
            sizes[tensor.data_ptr()] = tensor.nbytes
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            encoder(batch)
        return sum(sizes.values())

    encoder, batch = encoder_and_batch(layernorm_kind="rms", feed_forward="gated")
    with switched(fewer_stored_activations=False):
        plain = stored()
    assert stored() < 0.9 * plain


def test_squared_relu_follows_a_packed_product():
    x, weight = torch.randn(2, 8, 8)
    with reusing_weights(), torch.autocast("cpu", torch.bfloat16):
        found = linear(x, weight, None, "relu_squared")
    assert relative_error(found, (x @ weight.T).relu().square().double()) < 0.02
