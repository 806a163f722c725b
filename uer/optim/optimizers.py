"""The registered optimizers."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from uer.optim.adam import AdamW
from uer.optim.bert_adam import BertAdam
from uer.optim.lamb import Lamb
from uer.optim.muon import Muon
from uer.registry import register_optimizer
from uer.settings import NoOptions, option


class OptimizerFactory:
    """Gives an optimizer its flags. Each parameter group has its `lr` and `weight_decay` set."""

    Options: ClassVar[type] = NoOptions
    compilable: ClassVar[bool] = False
    """Whether its optimizer is an AdamBase, whose `update` the compiled step calls."""
    separates_hidden: ClassVar[bool] = False
    """Whether the matrices inside layers get groups of their own, marked `is_hidden`."""
    rate_factor: ClassVar[float] = 1.0
    """Its best learning rate, as a multiple of Adam's. The default rate follows it."""

    @classmethod
    def build(cls, groups: list[dict[str, Any]], options: Any) -> torch.optim.Optimizer:
        raise NotImplementedError


@dataclass
class AdamOptions:
    adam_beta1: float = option(0.9, "the decay of the gradients' mean", minimum=0, maximum=0.999999)
    adam_beta2: float = option(
        0.999, "the decay of their mean square; from scratch, 0.98", minimum=0, maximum=0.999999
    )
    adam_eps: float = option(1e-6, "added to the root of the mean square", minimum=1e-30)


class AdamFamily(OptimizerFactory):
    Options = AdamOptions
    compilable = True
    optimizer: ClassVar[Any]

    @classmethod
    def build(cls, groups: list[dict[str, Any]], options: AdamOptions) -> torch.optim.Optimizer:
        betas = options.adam_beta1, options.adam_beta2
        return cls.optimizer(groups, betas=betas, eps=options.adam_eps)


@register_optimizer("bertadam")
class BertAdamFactory(AdamFamily):
    optimizer = BertAdam


@register_optimizer("adamw")
class AdamWFactory(AdamFamily):
    optimizer = AdamW


@register_optimizer("lamb")
class LambFactory(AdamFamily):
    optimizer = Lamb


@register_optimizer("muon")
class MuonFactory(AdamFamily):
    optimizer, separates_hidden, rate_factor = Muon, True, 2.0
