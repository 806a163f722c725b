"""A plugin for tests: faults on demand, and one of every other kind of component."""

import os
import signal
from dataclasses import dataclass

import torch

import uer
from uer.targets.mlm import MlmDataLoader, MlmLoss, MlmOptions


class FaultyTrainer(uer.Trainer):
    """The variable FAULT holds a kind, a first and last progress, and a rank: `nan 0.5 1 0`."""

    progress = 0.0

    def forward(self, batch):
        terms = super().forward(batch)
        kind, first, last, rank = os.environ.get("FAULT", "none 0 0 0").split()
        own = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        if not (
            self.loss.training and own == int(rank) and float(first) <= self.progress <= float(last)
        ):
            return terms
        if kind == "nan":
            return {"mlm": terms["mlm"]._replace(loss=terms["mlm"].loss * torch.nan)}
        if kind == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        if kind == "error":
            raise ValueError("planted")
        if kind.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, kind))
        return terms

    def after_update(self, progress):
        self.progress = progress


uer.register_target("faulty", MlmDataLoader, MlmLoss, FaultyTrainer, MlmOptions)


@dataclass
class BagOptions(uer.EncoderOptions):
    bag_scale: float = uer.option(1.0, "scales the running mean")


@uer.register_encoder("bag")
class BagEncoder(uer.Encoder):
    Options = BagOptions

    @classmethod
    def visibility_of(cls, options):
        return "causal"

    def layer_states(self, batch):
        sums = batch.layout.unpad(batch.layout.pad(self.embedding(batch)).cumsum(1))
        yield self.options.bag_scale * sums / (batch.layout.positions[:, None] + 1)


@uer.register_tokenizer("pairs")
class PairTokenizer(uer.VocabularyTokenizer):
    def split(self, word):
        return [word[at : at + 2] for at in range(0, len(word), 2)]


@uer.register_reader("shouted")
class ShoutedReader(uer.CorpusReader):
    def read(self, source):
        return (uer.Line(line.strip().upper()) for line in source.lines() if line.strip())


class ShoutedDataLoader(MlmDataLoader):
    layouts = ("shouted",)


uer.register_target("shouted", ShoutedDataLoader, MlmLoss, options=MlmOptions)


@dataclass
class SgdOptions:
    momentum: float = uer.option(0.9, "the share of the last update that is kept")


@uer.register_optimizer("sgd")
class SgdFactory(uer.OptimizerFactory):
    Options = SgdOptions

    @classmethod
    def build(cls, groups, options):
        return torch.optim.SGD(groups, momentum=options.momentum)
