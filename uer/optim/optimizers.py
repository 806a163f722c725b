"""The registered optimizers."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from uer.config import NoOptions, option
from uer.optim.bert_adam import BertAdam
from uer.registry import register_optimizer


class OptimizerFactory:
    """Gives an optimizer its flags. Each parameter group has its `lr` and `weight_decay` set."""

    Options: ClassVar[type] = NoOptions

    @staticmethod
    def build(groups: list[dict[str, Any]], options: Any) -> torch.optim.Optimizer:
        raise NotImplementedError


@dataclass
class AdamOptions:
    adam_beta1: float = option(0.9, "the decay of the gradients' mean", minimum=0, maximum=0.999999)
    adam_beta2: float = option(0.999, "the decay of their mean square", minimum=0, maximum=0.999999)
    adam_eps: float = option(1e-6, "added to the root of the mean square", minimum=1e-30)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"betas": (self.adam_beta1, self.adam_beta2), "eps": self.adam_eps}


@register_optimizer("bertadam")
class BertAdamFactory(OptimizerFactory):
    Options = AdamOptions

    @staticmethod
    def build(groups: list[dict[str, Any]], options: AdamOptions) -> torch.optim.Optimizer:
        return BertAdam(groups, **options.arguments)


@register_optimizer("adamw")
class AdamWFactory(OptimizerFactory):
    Options = AdamOptions

    @staticmethod
    def build(groups: list[dict[str, Any]], options: AdamOptions) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, **options.arguments, fused=True)
