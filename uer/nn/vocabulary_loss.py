"""The vocabulary projection fused with its cross-entropy, which is most of a small model's work.

Rows go in chunks, to bound memory, and each chunk's gradients are taken at once. On a CPU the
vocabulary goes in blocks too, so that a block's logits stay in the cache while they are needed.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.errors import UerError
from uer.kernels.maxima import row_maxima
from uer.kernels.products import compute_dtype, project, project_back
from uer.nn.basics import rounded_rows, with_rows
from uer.nn.losses import Term

# Logits held at once: enough rows for the products to run at full speed.
CPU_CHUNK, GPU_CHUNK = 2**26, 2**28
# A block has about so many logits, in a multiple of so many tokens.
BLOCK_LOGITS, BLOCK_STEP = 2**22, 2048
ALIGNMENT = 64
# Within this, a row's exponentials neither overflow nor vanish, so they need no shift.
LARGEST_UNSHIFTED = 40


def vocabulary_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor
) -> Term:
    """`cross_entropy(F.linear(x, weight, bias), labels)`, except that a tie counts as wrong."""
    dtype = compute_dtype(weight)
    needs_grad = torch.is_grad_enabled()
    with torch.autocast(x.device.type, enabled=False):
        return Term(*_Fused.apply(x.to(dtype), weight, bias, labels, needs_grad))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, needs_grad: bool
    ) -> tuple[Tensor, Tensor]:
        count = -(-len(x) * len(weight) // (CPU_CHUNK if x.is_cpu else GPU_CHUNK)) or 1
        loss, correct = weight.new_zeros(()), labels.new_zeros(())
        x_grads, weight_grad = list[Tensor](), torch.empty_like(weight)
        bias_grad = None if bias is None else torch.zeros_like(bias)
        for rows, wanted in zip(x.tensor_split(count), labels.tensor_split(count), strict=True):
            chunk = _Chunk(rows, weight, bias, wanted, needs_grad)
            loss, correct = loss + chunk.losses.sum(), correct + chunk.hits.sum()
            if needs_grad:
                x_grads.append(chunk.gradient(weight_grad, bias_grad, is_first=not x_grads))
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
    """The wanted token is taken out of its block, so that a small loss keeps its precision."""

    def __init__(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, needs_grad: bool
    ) -> None:
        count, size = len(x), len(weight) + -len(weight) % ALIGNMENT
        self.x, self.labels = with_rows(x, rounded_rows(count, x.device)), labels
        steps = BLOCK_LOGITS // BLOCK_STEP // max(len(self.x), 1)
        self.width = max(steps, 1) * BLOCK_STEP if x.is_cpu else size
        # Finite, so that a block with no rival in it gives no NaN.
        never = torch.finfo(x.dtype).min / 2
        offsets = x.new_full((size,), never)
        offsets[: len(weight)] = 0 if bias is None else bias.to(x.dtype).clamp(min=never)
        rows, columns = torch.arange(count, device=x.device), labels % self.width
        homes = labels // self.width
        self.blocks, found, summaries = [], [], list[Tensor]()
        blocks = zip(weight.split(self.width), offsets.split(self.width), strict=True)
        for index, (block, block_offsets) in enumerate(blocks):
            block = with_rows(block.to(x.dtype), len(block_offsets))
            odds = project(self.x, block, block_offsets)
            at = rows, columns.clamp(max=len(block) - 1)
            found.append(odds[at])
            odds[at] = found[-1].masked_fill(homes == index, never)
            summaries += _exponentiate(odds)
            if needs_grad:
                self.blocks.append((odds, project_back(odds, block)))
        stacked = torch.stack(summaries).to(weight.dtype).unflatten(0, (-1, 3))
        tops, self.shifts, sums = stacked[..., :count].unbind(1)

        self.own_weights = weight.index_select(0, labels)
        self.own = torch.stack(found).gather(0, homes[None])[0].to(weight.dtype)
        self.rivals = (self.shifts + sums.log()).logsumexp(0)
        self.losses = F.softplus(self.rivals - self.own)
        # A maximum is vectorised and its index is not, so the best rival is compared instead.
        self.hits = self.own > tops.amax(0)

    def gradient(self, weight_grad: Tensor, bias_grad: Tensor | None, is_first: bool) -> Tensor:
        """Returns that of the rows, and adds to those of the layer."""
        x, count = self.x, len(self.labels)
        own_grad = -(self.rivals - self.own).sigmoid()
        x_grad = self.own_weights * own_grad[:, None]
        # Odds become probabilities by scaling the narrow factors, which spares a pass over them.
        shares = (self.shifts - self.own.logaddexp(self.rivals)).exp()
        shares = F.pad(shares, (0, len(x) - count)).to(x.dtype)
        while self.blocks:  # The last block is the likeliest to be in the cache still.
            odds, back = self.blocks.pop()
            share, first = shares[len(self.blocks)], len(self.blocks) * self.width
            x_grad.addcmul_(back[:count], share[:count, None])
            into = weight_grad[first : first + self.width]
            part = (odds.T @ (x * share[:, None]))[: len(into)]
            (into.copy_ if is_first else into.add_)(part)
            if bias_grad is not None:
                bias_grad[first : first + self.width] += (share[None] @ odds)[0, : len(into)]
        weight_grad.index_add_(0, self.labels, x[:count] * own_grad[:, None])
        if bias_grad is not None:
            bias_grad.index_add_(0, self.labels, own_grad)
        return x_grad


def _exponentiate(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Replaces logits by exp(logits - shift). Returns each row's maximum, shift and new sum."""
    top = row_maxima(logits)
    if logits.is_cpu and logits.dtype != torch.float16 and (top.abs() < LARGEST_UNSHIFTED).all():
        return top, torch.zeros_like(top), logits.exp_().sum(1)
    torch.softmax(logits, 1, out=logits)
    return top, top - row_maxima(logits).float().log(), torch.ones_like(top)
