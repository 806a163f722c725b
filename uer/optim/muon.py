"""Muon (Jordan et al., 2024): the layers' matrices move along their orthogonalised momentum.

Other parameters get AdamW. Updates are scaled to the size of AdamW's (Liu et al., 2025), so one
learning rate serves both. Matrices of one shape are orthogonalised together, where torch's own
Muon launches a dozen kernels for each.
"""

import collections
import math
from typing import Any

import torch
from torch import Tensor

from uer.kernels.precision import DTYPES, fastest_precision
from uer.optim.adam import AdamW, Group

MOMENTUM = 0.95
# The root mean square of a typical AdamW update.
UPDATE_SIZE = 0.2
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)


class Muon(AdamW):
    def first_state(self, param: Tensor, settings: dict[str, Any]) -> dict[str, Tensor]:
        if settings.get("is_hidden"):
            return {self.moment_names[0]: torch.zeros_like(param)}
        return super().first_state(param, settings)

    @staticmethod
    def update(group: Group, found_inf: Tensor | None) -> None:
        if not group.is_hidden:
            AdamW.update(group, found_inf)
            return
        by_shape = collections.defaultdict(list)
        for param, grad, mean in zip(group.params, group.grads, group.m, strict=True):
            by_shape[param.shape].append((param, grad, mean))
        for shape, members in by_shape.items():
            params, grads, means = (list(each) for each in zip(*members, strict=True))
            grad, before, rate = torch.stack(grads), torch.stack(means), group.lr
            if found_inf is not None:  # A skipped step leaves the mean as it is.
                grad, rate = torch.where(found_inf > 0, before, grad), rate * (1 - found_inf)
            mean = before.lerp(grad, 1 - MOMENTUM)
            direction = orthogonalised(grad.lerp(mean, MOMENTUM)).to(mean.dtype)
            step = direction * (UPDATE_SIZE * math.sqrt(max(shape)) * rate)
            torch._foreach_copy_(means, list(mean.unbind()))
            torch._foreach_mul_(params, 1 - rate * group.weight_decay)
            torch._foreach_sub_(params, list(step.unbind()))


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with its singular values brought near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.to(DTYPES[fastest_precision(x.device.type)])
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
