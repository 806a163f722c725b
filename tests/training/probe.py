"""A plugin that writes down what each rank really did in its last update."""

import json
from pathlib import Path

import torch

import uer
from uer.targets.mlm import MlmDataLoader, MlmLoss, MlmOptions


class ProbeTrainer(uer.Trainer):
    def __init__(self, encoder, loss, options):
        super().__init__(encoder, loss, options)
        self.sublayer_calls = 0
        encoder.stack.layers[0].feed_forward.register_forward_pre_hook(self.count_call)

    def count_call(self, module, inputs):
        self.sublayer_calls += module.training

    def after_update(self, progress):
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        moments = sum(state["m"].numel() for state in ProbeOptimizer.built.state.values())
        seen = {"sublayer_calls": self.sublayer_calls, "moments": moments}
        Path(f"rank{rank}.json").write_text(json.dumps(seen))
        self.sublayer_calls = 0


@uer.register_optimizer("probe")
class ProbeOptimizer(uer.OptimizerFactory):
    @classmethod
    def build(cls, groups, options):
        cls.built = uer.BertAdam(groups)
        return cls.built


uer.register_target("probe", MlmDataLoader, MlmLoss, ProbeTrainer, MlmOptions)
