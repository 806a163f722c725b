"""Cross-entropy as sums, plain and fused with the vocabulary projection."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.nn.basics import compute_dtype, rounded_rows, with_rows

# Logits held at once: about a CPU's last cache, or enough to keep a GPU busy.
CPU_CHUNK, GPU_CHUNK = 2**25, 2**28
ALIGNMENT = 64


class Term(NamedTuple):
    """Sums over a term's labels. The loop divides them by the count of the whole update."""

    loss: Tensor
    correct: Tensor | None = None
    weight: float = 1.0
    """The term's weight in the total loss. It is reported unweighted."""
    guesses: Tensor | None = None
    """The model's answer for each label, which `Trainer.evaluate` receives."""


def cross_entropy(logits: Tensor, labels: Tensor) -> Term:
    loss = F.cross_entropy(logits.float(), labels, reduction="sum")
    guesses = logits.argmax(-1)
    return Term(loss, (guesses == labels).sum(), guesses=guesses)


def vocabulary_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor
) -> Term:
    """`cross_entropy(F.linear(x, weight, bias), labels)`, except that a tie counts as wrong."""
    dtype = compute_dtype(weight)
    needs_grad = torch.is_grad_enabled()
    with torch.autocast(x.device.type, enabled=False):
        return Term(*_Fused.apply(x.to(dtype), weight, bias, labels, needs_grad))


class _Fused(torch.autograd.Function):
    """Takes the gradients chunk by chunk during the forward pass, so no logits are kept."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, needs_grad: bool
    ) -> tuple[Tensor, Tensor]:
        size, count = len(weight), len(x)
        padded = x.new_empty(size + -size % ALIGNMENT, x.shape[1])
        padded[:size], padded[size:] = weight, 0
        offsets = x.new_full((len(padded),), -torch.inf)
        offsets[:size] = 0 if bias is None else bias
        x = with_rows(x, rounded_rows(count, x.device))
        chunk = max((CPU_CHUNK if x.is_cpu else GPU_CHUNK) // len(padded) // 128 * 128, 128)
        loss, correct = x.new_zeros((), dtype=torch.float32), labels.new_zeros(())
        x_grad, weight_grads, bias_grad = torch.empty_like(x), None, loss.new_zeros(len(padded))
        for start in range(0, count, chunk):
            rows, wanted = x[start : start + chunk], labels[start : start + chunk]
            logits = (rows @ padded.T).add_(offsets)
            losses, hits = _to_gradient(logits[: len(wanted)], wanted)
            loss, correct = loss + losses.sum(), correct + hits.sum()
            if needs_grad:
                logits[len(wanted) :] = 0
                torch.mm(logits, padded, out=x_grad[start : start + chunk])
                part = (logits.T @ rows)[:size]
                weight_grads = part.float() if weight_grads is None else weight_grads.add_(part)
                if bias is not None:
                    bias_grad += logits.sum(0)
        weight_grad = torch.zeros_like(weight) if weight_grads is None else weight_grads
        ctx.grads = x_grad[:count], weight_grad, None if bias is None else bias_grad[:size]
        ctx.mark_non_differentiable(correct)
        return loss, correct

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x_grad, weight_grad, bias_grad = ctx.grads
        del ctx.grads
        x_grad = (x_grad.float() * scale).to(x_grad.dtype)
        return (
            x_grad,
            weight_grad.mul_(scale),
            None if bias_grad is None else bias_grad * scale,
            None,
            None,
        )


def _to_gradient(logits: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Replaces logits by the loss's gradient; returns each row's loss, and whether it is right."""
    # Not scatter_, which on a CPU copies all the logits to full precision and back.
    at = torch.arange(len(wanted), device=wanted.device), wanted
    chosen = logits[at]
    # A maximum is vectorised and its index is not, so the best rival is compared instead.
    rival = logits.index_put_(at, torch.full_like(chosen, -torch.inf)).amax(1)
    logits[at] = chosen
    torch.softmax(logits, 1, out=logits)
    # The wanted probability can underflow; the largest cannot, and gives the normaliser.
    losses = torch.maximum(rival, chosen).float() - chosen.float() - logits.amax(1).float().log()
    logits[at] -= 1
    return losses, chosen > rival
