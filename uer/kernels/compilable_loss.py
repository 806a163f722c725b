"""The vocabulary loss as plain formulas, whose passes over the logits the compiler fuses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.data.batch import FILLER_LABEL

# In fp16, states are divided by this while a chunk's rows are summed, lest the sum overflow.
FP16_HEADROOM = 64


def score_logits(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy, and the count of rows whose label's logit is above all others."""
    is_scored = labels != FILLER_LABEL
    label_logit = logits.gather(1, (labels * is_scored)[:, None])[:, 0]
    is_correct = label_logit > logits.masked_fill(_is_label(logits, labels), -torch.inf).amax(1)
    losses = torch.where(is_scored, logits.logsumexp(1) - label_logit, 0)
    return losses.sum(), (is_correct & is_scored).sum()


def _logit_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    probabilities = (logits - logits.logsumexp(1)[:, None]).exp()
    return (probabilities - _is_label(logits, labels).float()) * (labels != FILLER_LABEL)[:, None]


def _is_label(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.arange(logits.shape[1], device=logits.device) == labels[:, None]


def compilable_cross_entropy(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    aligned: tuple[Tensor, Tensor],
    chunk_count: int,
) -> tuple[Tensor, Tensor]:
    """`aligned` holds the weight and the bias in the precision of `x`, and may have more rows."""
    headroom = FP16_HEADROOM if x.dtype == torch.float16 else 1
    loss, correct, x_grads = weight.new_zeros(()), labels.new_zeros(()), []
    weight_grad, bias_grad = torch.zeros_like(weight), weight.new_zeros(len(weight))
    for rows, row_labels in zip(
        x.detach().tensor_split(chunk_count), labels.tensor_split(chunk_count), strict=True
    ):
        logits = F.linear(rows, *aligned).float()
        row_loss, row_correct = score_logits(logits, row_labels)
        loss, correct = loss + row_loss, correct + row_correct
        grad = _logit_gradient(logits, row_labels).to(x.dtype)
        x_grads.append(grad @ aligned[0])
        weight_grad = weight_grad + (grad.T @ (rows / headroom))[: len(weight)].float() * headroom
        bias_grad = bias_grad + grad.sum(0, dtype=torch.float32)[: len(weight)]
    inputs = [x, weight] if bias is None else [x, weight, bias]
    grads = [torch.cat(x_grads), weight_grad, bias_grad][: len(inputs)]
    return _with_gradients(loss, inputs, grads), correct


@torch.library.custom_op("uer::with_gradients", mutates_args=())
def _with_gradients(loss: Tensor, inputs: list[Tensor], grads: list[Tensor]) -> Tensor:
    """Opaque, or the compiler could put the gradients off, and keep all logits until then."""
    return loss.clone()


def _keep_gradients(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[2])


def _scale_gradients(ctx: Any, scale: Tensor) -> tuple[Any, ...]:
    return None, [grad * scale for grad in ctx.saved_tensors], [None] * len(ctx.saved_tensors)


_with_gradients.register_fake(lambda loss, inputs, grads: torch.empty_like(loss))
_with_gradients.register_autograd(_scale_gradients, setup_context=_keep_gradients)
