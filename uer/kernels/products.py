"""Matrix products with weights, each by the kernel that is fastest for its shape.

On a CPU in bf16, a tall matrix goes a fifth faster as an image through a 1 x 1 convolution, which
lays the weights out once for all rows and adds the bias on the way.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Each function, and oneDNN's name and form of it.
ACTIVATIONS: dict[str | None, tuple[Callable[[Tensor], Tensor], str, str]] = {
    None: (lambda x: x, "none", ""),
    "gelu": (F.gelu, "gelu", "none"),
    "gelu_fast": (functools.partial(F.gelu, approximate="tanh"), "gelu", "tanh"),
    "relu": (F.relu, "relu", ""),
    "silu": (F.silu, "swish", ""),
}
# With fewer rows, laying the weights out costs more than it saves.
TALL, TALL_BACKWARD = 512, 1024
HAS_BFLOAT16_KERNELS = (
    torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
)
LaidOut = dict[Tensor, tuple[int, Tensor]]
"""For each weight, the version that was laid out, and the result."""
_laid_out = contextvars.ContextVar[LaidOut | None]("laid_out", default=None)


def compute_dtype(like: Tensor) -> torch.dtype:
    """The precision of matrix products on this tensor's device, here and now."""
    device = like.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else like.dtype


def _is_tall(x: Tensor, rows: int) -> bool:
    if not (x.is_cpu and HAS_BFLOAT16_KERNELS) or torch.compiler.is_compiling():
        return False
    return x.dim() == 2 and x.shape[0] >= rows and compute_dtype(x) == torch.bfloat16


def _convolve(convolution: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    (rows, width), (outer, inner) = x.shape, weight.shape
    image = x.contiguous().as_strided((1, width, rows, 1), (rows * width, 1, width, width))
    filters = weight.contiguous().as_strided((outer, inner, 1, 1), (inner, 1, inner, inner))
    # Detached, or autograd would take it for a view and forbid changes in place.
    return convolution(image, filters, bias).view(-1, rows).T.detach()


def project(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`, outside autograd."""
    return _convolve(F.conv2d, x, weight, bias) if _is_tall(x, TALL) else F.linear(x, weight, bias)


def project_back(grad: Tensor, weight: Tensor) -> Tensor:
    """`grad @ weight`, outside autograd."""
    is_tall = _is_tall(grad, TALL_BACKWARD)
    return _convolve(F.conv_transpose2d, grad, weight) if is_tall else grad @ weight


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Tensor:
    """`F.linear`, under autocast or not, and then the activation."""
    function, fused, form = ACTIVATIONS[activation]
    if not torch.is_grad_enabled() and _is_tall(x, 1) and (ready := _laid_out.get()) is not None:
        onednn, bias = torch.ops.mkldnn, bias if bias is None else bias.contiguous()
        version = 0 if weight.is_inference() else weight._version
        if weight not in ready or ready[weight][0] != version:
            ready[weight] = (version, onednn._reorder_linear_weight(weight.bfloat16(), len(x)))
        return onednn._linear_pointwise(x.bfloat16(), ready[weight][1], bias, fused, [], form)
    if _is_tall(x, TALL):
        return function(_Linear.apply(x.bfloat16(), weight, bias))
    return function(F.linear(x, weight, bias))


@contextlib.contextmanager
def reusing_weights(kept: LaidOut | None = None) -> Iterator[None]:
    """For many products without gradients: `linear` lays each matrix out only once."""
    token = _laid_out.set(next(each for each in (kept, _laid_out.get(), {}) if each is not None))
    try:
        with torch.no_grad():
            yield
    finally:
        _laid_out.reset(token)


class _Linear(torch.autograd.Function):
    """A convolution's own gradient for its weights is the slower one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight, narrow := weight.to(x.dtype))
        return project(x, narrow, bias if bias is None else bias.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, narrow), needs = ctx.saved_tensors, ctx.needs_input_grad
        bias_grad = grad.sum(0) if needs[2] else None  # First, while the cache still has it.
        weight_grad = grad.T @ x if needs[1] else None
        if torch.is_grad_enabled():  # A gradient of this gradient must reach the weights.
            return grad @ weight.to(x.dtype), weight_grad, bias_grad
        return project_back(grad, narrow) if needs[0] else None, weight_grad, bias_grad
