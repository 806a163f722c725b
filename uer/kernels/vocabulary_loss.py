"""The vocabulary projection fused with its cross-entropy, which is most of a small model's work.

Rows go in chunks, to bound memory, and each chunk's gradients are computed with its loss. On a CPU
the vocabulary goes in blocks too, so that a block's logits stay in the cache while they are needed.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.data.batch import FILLER_LABEL
from uer.errors import UerError
from uer.kernels.compilable_loss import compilable_cross_entropy, score_logits
from uer.kernels.linear import project, project_back
from uer.kernels.maxima import row_maxima
from uer.kernels.precision import compute_dtype
from uer.kernels.shapes import pad_rows, with_filler
from uer.kernels.switches import FAST

# Logits held at once: enough rows for the products to run at full speed.
CPU_CHUNK, GPU_CHUNK = 2**26, 2**28
# A block has about BLOCK_LOGITS logits, and its width is a multiple of BLOCK_STEP.
BLOCK_LOGITS, BLOCK_STEP = 2**22, 2048
# The vocabulary is padded to a multiple of this.
ALIGNMENT = 64
# While each row's largest logit is within this of zero, exp neither overflows nor vanishes.
LARGEST_UNSHIFTED = 40


def vocabulary_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy of `F.linear(x, weight, bias)`, and how many rows are correct.

    A row is correct if its label's logit is above all others; a tie counts as wrong. Rows with
    FILLER_LABEL count for nothing.
    """
    if not FAST.fused_vocabulary_loss:
        return score_logits(F.linear(x, weight, bias).float(), labels)
    x, needs_grad = x.to(compute_dtype(weight)), torch.is_grad_enabled()
    with torch.autocast(x.device.type, enabled=False):
        if torch.compiler.is_compiling():
            parts = _aligned(weight, bias, x.dtype), _chunk_count(x, weight)
            return compilable_cross_entropy(x, weight, bias, labels, *parts)
        return _FusedLoss.apply(x, weight, bias, labels, needs_grad)


def _chunk_count(x: Tensor, weight: Tensor) -> int:
    return max(math.ceil(len(x) * len(weight) / (CPU_CHUNK if x.is_cpu else GPU_CHUNK)), 1)


def _aligned(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Both in this precision, with further tokens that have no probability."""
    biases = _aligned_bias(weight, bias, dtype)
    return pad_rows(weight.detach().to(dtype), len(biases)), biases


def _aligned_bias(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    masked = _masked_logit(dtype)
    own = weight.new_zeros(len(weight), dtype=dtype) if bias is None else bias.detach().to(dtype)
    return F.pad(own.clamp(min=masked), (0, -len(weight) % ALIGNMENT), value=masked)


def _masked_logit(dtype: torch.dtype) -> float:
    """Finite, so that a block whose logits are all masked gives no NaN."""
    return torch.finfo(dtype).min / 2


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, needs_grad: bool
    ) -> tuple[Tensor, Tensor]:
        count = _chunk_count(x, weight)
        # A single chunk casts each block of the weight as it comes to it, in the CPU's cache.
        cast = (
            (weight, _aligned_bias(weight, bias, x.dtype))
            if count == 1
            else _aligned(weight, bias, x.dtype)
        )
        loss, correct = weight.new_zeros(()), labels.new_zeros(())
        x_grads, weight_grad = list[Tensor](), torch.empty_like(weight)
        bias_grad = None if bias is None else torch.zeros_like(bias)
        for rows, row_labels in zip(x.tensor_split(count), labels.tensor_split(count), strict=True):
            chunk = _Chunk(rows, weight, cast, row_labels, needs_grad)
            loss, correct = loss + chunk.losses.sum(), correct + chunk.is_correct.sum()
            if needs_grad:
                x_grads.append(chunk.backward(weight_grad, bias_grad, is_first=not x_grads))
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


class _Chunk:
    """The loss of some rows, as softplus(logsumexp(other logits) - the label's logit).

    Keeping the label's logit apart from the others preserves the precision of a small loss.
    """

    def __init__(
        self,
        x: Tensor,
        weight: Tensor,
        cast: tuple[Tensor, Tensor],
        labels: Tensor,
        needs_grad: bool,
    ) -> None:
        (weights, biases), is_filler = cast, labels == FILLER_LABEL
        count, labels = len(x), labels.masked_fill(is_filler, 0)
        self.x, self.weight, self.labels = with_filler(x), weight, labels
        self.width = len(biases)
        if x.is_cpu and FAST.vocabulary_blocks:
            self.width = max(BLOCK_LOGITS // BLOCK_STEP // max(len(self.x), 1), 1) * BLOCK_STEP
        masked = _masked_logit(x.dtype)
        rows = torch.arange(count, device=x.device)
        label_blocks, label_columns = labels // self.width, labels % self.width

        self.blocks, candidates, statistics = [], [], list[Tensor]()
        blocks = zip(weights.split(self.width), biases.split(self.width), strict=True)
        for index, (block_weight, block_bias) in enumerate(blocks):
            block_weight = pad_rows(block_weight.to(x.dtype), len(block_bias))
            logits = project(self.x, block_weight, block_bias)
            # Each row's column is read in every block, and counts in the block of its label.
            at = rows, label_columns.clamp(max=len(block_weight) - 1)
            candidates.append(logits[at])
            logits[at] = candidates[-1].masked_fill(label_blocks == index, masked)
            statistics += _exponentiate_(logits)
            if needs_grad:
                self.blocks.append((logits, project_back(logits, block_weight)))

        by_block = torch.stack(statistics).to(weight.dtype).unflatten(0, (-1, 3))
        maxima, self.shifts, sums = by_block[..., :count].unbind(1)
        self.label_logit = torch.stack(candidates).gather(0, label_blocks[None])[0].to(weight.dtype)
        self.label_logit.masked_fill_(is_filler, math.inf)  # So there is no loss, and no gradient.
        self.others = (self.shifts + sums.log()).logsumexp(0)
        self.losses = F.softplus(self.others - self.label_logit)
        # A maximum is vectorised, and argmax is not.
        self.is_correct = (self.label_logit > maxima.amax(0)) & ~is_filler

    def backward(self, weight_grad: Tensor, bias_grad: Tensor | None, is_first: bool) -> Tensor:
        """Returns the gradient of `x`, and adds to the gradients of the weight and the bias.

        The first chunk overwrites `weight_grad`, which saves zeroing it.
        """
        x, count = self.x, len(self.labels)
        label_grad = -(self.others - self.label_logit).sigmoid()
        x_grad = self.weight.index_select(0, self.labels) * label_grad[:, None]
        # Another logit's gradient is its probability: its exponential, times a scale for its row
        # and block. Scaling the other factor of each product saves a pass over the logits.
        scales = (self.shifts - self.label_logit.logaddexp(self.others)).exp()
        scales = F.pad(scales, (0, len(x) - count)).to(x.dtype)
        while self.blocks:  # The last block is the likeliest to be in the CPU cache still.
            exponentials, unscaled_x_grad = self.blocks.pop()
            scale, first = scales[len(self.blocks)], len(self.blocks) * self.width
            x_grad.addcmul_(unscaled_x_grad[:count], scale[:count, None])
            into = weight_grad[first : first + self.width]
            block_grad = (exponentials.T @ (x * scale[:, None]))[: len(into)]
            (into.copy_ if is_first else into.add_)(block_grad)
            if bias_grad is not None:
                bias_grad[first : first + len(into)] += (scale[None] @ exponentials)[0, : len(into)]
        weight_grad.index_add_(0, self.labels, x[:count] * label_grad[:, None])
        if bias_grad is not None:
            bias_grad.index_add_(0, self.labels, label_grad)
        return x_grad


def _exponentiate_(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Replaces logits by exp(logits - shift). Returns each row's maximum, shift and new sum."""
    top = row_maxima(logits)
    may_skip_shift = logits.is_cpu and logits.dtype != torch.float16 and FAST.unshifted_exponentials
    if may_skip_shift and (top.abs() < LARGEST_UNSHIFTED).all():
        return top, torch.zeros_like(top), logits.exp_().sum(1)
    # Softmax shifts by the logsumexp, which the largest logit and its probability give back.
    torch.softmax(logits, 1, out=logits)
    return top, top - row_maxima(logits).float().log(), torch.ones_like(top)
