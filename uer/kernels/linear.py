"""Linear layers. The plain version is `F.linear`, and a CPU in bf16 has two faster ones.

- With many rows, the product runs as a 1 x 1 convolution, for which oneDNN has a faster kernel.
- Within `reusing_weights`, each weight is packed once, and bias and activation are fused in.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.kernels.half_weights import joined
from uer.kernels.packed_weights import PackedWeights
from uer.kernels.precision import compute_dtype
from uer.kernels.switches import FAST


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    onednn_name: str | None
    onednn_algorithm: str = ""


ACTIVATIONS = {
    None: Activation(lambda x: x, "none"),
    "gelu": Activation(F.gelu, "gelu", "none"),
    "gelu_fast": Activation(functools.partial(F.gelu, approximate="tanh"), "gelu", "tanh"),
    "relu": Activation(F.relu, "relu"),
    "relu_squared": Activation(lambda x: F.relu(x).square(), None),
    "silu": Activation(F.silu, "swish"),
}
# A convolution packs its weights on each call, which fewer rows than these do not pay for.
FEWEST_ROWS, FEWEST_ROWS_BACKWARD = 512, 1024
_kept_weights = contextvars.ContextVar[PackedWeights | None]("kept_weights", default=None)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Tensor:
    """`F.linear`, under autocast or not, and then the activation."""
    function, name, algorithm = ACTIVATIONS[activation]
    if (packed := _packed(weight, x)) is not None:
        bias = None if bias is None else bias.contiguous()
        x = torch.ops.mkldnn._linear_pointwise(
            x.bfloat16(), packed, bias, name or "none", [], algorithm
        )
        return x if name else function(x)
    if _convolves(x, FEWEST_ROWS):
        return function(_LinearByConvolution.apply(x.bfloat16(), weight, bias))
    return function(F.linear(x, weight, bias))


def joining_pays(x: Tensor) -> bool:
    """Whether one product with several weights, joined, beats a product with each."""
    suits_device = not x.is_cpu or torch.compiler.is_compiling()
    return FAST.joined_products and suits_device and torch.is_grad_enabled()


def joined_linear(
    x: Tensor, weights: list[Tensor], biases: list[Tensor], activation: str | None
) -> list[Tensor]:
    """`linear` with each weight, by one product. The activation applies to the first result."""
    product = F.linear(x, joined(weights), joined(biases) if biases else None)
    first, *others = product.split([len(weight) for weight in weights], -1)
    return [ACTIVATIONS[activation].function(first), *others]


def project(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`, outside autograd."""
    if _convolves(x, FEWEST_ROWS):
        return _convolve(F.conv2d, x, weight, bias)
    return F.linear(x, weight, bias)


def project_back(grad: Tensor, weight: Tensor) -> Tensor:
    """`grad @ weight`, outside autograd."""
    if _convolves(grad, FEWEST_ROWS_BACKWARD):
        return _convolve(F.conv_transpose2d, grad, weight)
    return grad @ weight


@contextlib.contextmanager
def reusing_weights(kept: PackedWeights | None = None) -> Iterator[None]:
    """Turns gradients off, and lets `linear` pack each weight only once.

    The packed weights go to `kept`, or else last until the outermost such block ends.
    """
    token = _kept_weights.set(kept or _kept_weights.get() or PackedWeights())
    try:
        with torch.no_grad():
            yield
    finally:
        _kept_weights.reset(token)


def _suits_onednn(x: Tensor, fewest_rows: int) -> bool:
    if not x.is_cpu or torch.compiler.is_compiling():
        return False
    return x.dim() == 2 and x.shape[0] >= fewest_rows and compute_dtype(x) == torch.bfloat16


def _packed(weight: Tensor, x: Tensor) -> Tensor | None:
    if not FAST.packed_weights or torch.is_grad_enabled() or not _suits_onednn(x, 1):
        return None
    if (kept := _kept_weights.get()) is None:
        return None
    return kept.get(weight, lambda w: torch.ops.mkldnn._reorder_linear_weight(w.bfloat16(), len(x)))


def _convolves(x: Tensor, fewest_rows: int) -> bool:
    return FAST.convolutions and _suits_onednn(x, fewest_rows)


def _convolve(convolution: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Views `x` as a channels-last image, one pixel wide, with a pixel for each row."""
    (rows, width), (outer, inner) = x.shape, weight.shape
    image = x.contiguous().as_strided((1, width, rows, 1), (rows * width, 1, width, width))
    filters = weight.contiguous().as_strided((outer, inner, 1, 1), (inner, 1, inner, inner))
    # Detached, or autograd would take it for a view and forbid changes in place.
    return convolution(image, filters, bias).view(-1, rows).T.detach()


class _LinearByConvolution(torch.autograd.Function):
    """The weight's gradient stays a matrix product, which is faster than the convolution's."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        cast_weight = weight.to(x.dtype)
        ctx.save_for_backward(x, weight, cast_weight)
        return project(x, cast_weight, None if bias is None else bias.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, cast_weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        bias_grad = grad.sum(0) if needs_bias else None  # First, while `grad` is in the CPU cache.
        weight_grad = grad.T @ x if needs_weight else None
        if torch.is_grad_enabled():  # A gradient of this gradient must reach the weight.
            return grad @ weight.to(x.dtype), weight_grad, bias_grad
        return project_back(grad, cast_weight) if needs_x else None, weight_grad, bias_grad
