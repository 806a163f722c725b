"""The vocabulary projection fused with its cross-entropy, which is most of a small model's work.

Rows go in chunks, to bound memory, and each chunk's gradients are computed with its loss.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.errors import UerError
from uer.kernels.maxima import row_maxima
from uer.kernels.precision import compute_dtype
from uer.kernels.products import project, project_back
from uer.kernels.shapes import pad_rows, with_filler

# Logits held at once: enough rows for the products to run at full speed.
CPU_CHUNK, GPU_CHUNK = 2**26, 2**28
# The vocabulary is padded to a multiple of this, since products with aligned rows are faster.
ALIGNMENT = 64


def vocabulary_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy of `F.linear(x, weight, bias)`, and how many rows are correct.

    A row is correct if its label's logit is above all others; a tie counts as wrong.
    """
    dtype = compute_dtype(weight)
    needs_grad = torch.is_grad_enabled()
    with torch.autocast(x.device.type, enabled=False):
        return _FusedLoss.apply(x.to(dtype), weight, bias, labels, needs_grad)


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, needs_grad: bool
    ) -> tuple[Tensor, Tensor]:
        size = len(weight)
        cast_weight, cast_bias = _cast_and_padded(weight, bias, x.dtype)
        count = max(math.ceil(len(x) * size / (CPU_CHUNK if x.is_cpu else GPU_CHUNK)), 1)
        loss, correct = weight.new_zeros(()), labels.new_zeros(())
        x_grads, weight_grad = [], None
        bias_grad = None if bias is None else torch.zeros_like(bias)
        for rows, row_labels in zip(x.tensor_split(count), labels.tensor_split(count), strict=True):
            rows = with_filler(rows)
            logits = project(rows, cast_weight, cast_bias)
            losses, is_correct, scales = _cross_entropy_(logits, row_labels, weight.dtype)
            loss, correct = loss + losses.sum(), correct + is_correct.sum()
            if needs_grad:
                # Scaling the small factor of each product saves a pass over the logits.
                x_grads.append(project_back(logits, cast_weight)[: len(scales)] * scales[:, None])
                scales = pad_rows(scales, len(rows)).to(x.dtype)
                # Detached, or autograd would not add a tied weight's other gradient in place.
                part = (logits.T @ (rows * scales[:, None]))[:size].detach()
                weight_grad = part.to(weight) if weight_grad is None else weight_grad.add_(part)
                if bias_grad is not None:
                    bias_grad += (scales[None] @ logits)[0, :size]
            del logits  # Or two chunks' logits would be held at once.
        ctx.grads = (torch.cat(x_grads), weight_grad, bias_grad) if needs_grad else None
        ctx.mark_non_differentiable(correct)
        return loss, correct

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        grads, ctx.grads = ctx.grads, None
        if grads is None or torch.is_grad_enabled():
            raise UerError(
                "A head's `score` gives its gradient once, and no gradient of that. "
                "For more, use uer.cross_entropy(head(states), labels)."
            )
        return *(grad if grad is None else grad.mul_(scale) for grad in grads), None, None


def _masked(dtype: torch.dtype) -> float:
    """A logit that has no probability. It is finite, so that a row of them gives no NaN."""
    return torch.finfo(dtype).min / 2


def _cast_and_padded(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    size = len(weight)
    padded_size = size + -size % ALIGNMENT
    biases = weight.new_full((padded_size,), _masked(dtype), dtype=dtype)
    biases[:size] = 0 if bias is None else bias.to(dtype).clamp(min=_masked(dtype))
    return pad_rows(weight.to(dtype), padded_size), biases


def _cross_entropy_(
    logits: Tensor, labels: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's loss, whether it is correct, and a scale. Row times scale is then its gradient.

    The loss is softplus(logsumexp(the other logits) - the label's logit). Keeping the label apart
    from the others preserves the precision of a small loss.
    """
    count = len(labels)
    at_labels = torch.arange(count, device=labels.device), labels
    label_logits = logits[at_labels].to(dtype)
    logits[at_labels] = logits.new_full((), _masked(logits.dtype))
    best_others = row_maxima(logits)[:count].to(dtype)
    torch.softmax(logits, 1, out=logits)
    # Any logit, less the log of its probability, is the logsumexp.
    margins = best_others - row_maxima(logits)[:count].to(dtype).log() - label_logits
    logits[at_labels] = logits.new_full((), -1)
    return F.softplus(margins), label_logits > best_others, margins.sigmoid()
