"""Gradient clipping that never makes the host wait for the device."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from uer.optim.scaling import norms, scaled
from uer.settings import option


@dataclass
class Clipping:
    """Clipping"""

    clipping: Literal["tensor", "global", "none"] = option(
        "tensor", "limit the norm of each tensor's gradient, as BertAdam does, or of all together"
    )
    max_grad_norm: float = option(1.0, "the limit", minimum=1e-12)

    def apply(
        self, grads: list[Tensor], scale: Tensor | float = 1.0
    ) -> tuple[list[Tensor], Tensor]:
        """The gradients, divided by `scale` and clipped, and their norm before clipping."""
        each = norms(grads) / scale
        total = each.norm()
        measured = {"tensor": each, "global": total, "none": total * 0}[self.clipping]
        factors = (self.max_grad_norm / (measured + 1e-6)).clamp(max=1) / scale
        return scaled(grads, factors), total
