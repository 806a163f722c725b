"""Gradient clipping that never makes the host wait for the device."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from uer.settings import option


@dataclass
class Clipping:
    """Clipping"""

    clipping: Literal["tensor", "global", "none"] = option(
        "tensor", "limit the norm of each tensor's gradient, as BertAdam does, or of all together"
    )
    max_grad_norm: float = option(1.0, "the limit", minimum=1e-12)

    def apply(self, grads: list[Tensor], scale: Tensor | float = 1.0) -> Tensor:
        """Divides the gradients by `scale` and clips them. Returns the unclipped norm."""
        norms = torch.stack(torch._foreach_norm(grads)) / scale
        total = norms.norm()
        measured = {"tensor": norms, "global": total.expand_as(norms), "none": norms * 0}
        factors = (self.max_grad_norm / (measured[self.clipping] + 1e-6)).clamp(max=1) / scale
        torch._foreach_mul_(grads, list(factors.unbind()))
        return total
