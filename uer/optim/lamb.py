"""LAMB (You et al., 2020): Adam's direction, scaled for each tensor to the size of its weights."""

import torch
from torch import Tensor

from uer.optim.adam import AdamBase, Group, count_step, fused_adamw
from uer.optim.scaling import norms, scaled

MAX_TRUST_RATIO = 10.0


class Lamb(AdamBase):
    """With u = m^ / (sqrt(v^) + eps) + decay p, the update is p -= lr min(|p| / |u|, 10) u."""

    step_name = "updates"

    @staticmethod
    def update(group: Group, found_inf: Tensor | None) -> None:
        count_step(group, found_inf)
        # At a rate of -1, Adam adds its direction to what it takes for the parameters.
        updates = list(torch._foreach_mul(group.params, group.weight_decay))
        minus_one = group.steps[0].new_full((), -1)
        fused_adamw(group._replace(params=updates, lr=minus_one, weight_decay=0.0), found_inf)
        param_norms, update_norms = norms(group.params), norms(updates)
        ratios = torch.where((param_norms > 0) & (update_norms > 0), param_norms / update_norms, 1)
        rates = ratios.clamp(max=MAX_TRUST_RATIO) * group.lr
        rates = rates if found_inf is None else rates * (1 - found_inf)
        torch._foreach_sub_(group.params, scaled(updates, rates))
