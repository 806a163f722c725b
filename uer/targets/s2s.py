"""Sequence to sequence: a decoder writes the target text, by teacher forcing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uer.config import option
from uer.data.example import Example
from uer.data.loader import RecordDataLoader, require_positions
from uer.nn.decoders import DecoderOptions
from uer.targets.lm import perplexity
from uer.training.generative import DecoderLoss
from uer.training.target import Trainer, register_target


@dataclass
class S2sOptions(DecoderOptions):
    tgt_seq_length: int | None = option(
        None, "the most tokens that the decoder writes; by default --seq_length", minimum=2
    )


class S2sDataLoader(RecordDataLoader):
    layouts = ("parallel",)

    @property
    def target_length(self) -> int:
        return self.options.tgt_seq_length or self.seq_length

    def check(self) -> None:
        require_positions("tgt_seq_length", self.target_length, self.context.position_limit)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        source, target = self.dataset.texts(self.records[index])
        example = self.frame(source[: self.seq_length - 2])
        ids = self.dataset.ids(target[: self.target_length])
        return self.predict_text(example, "s2s", ids, ends=len(target) < self.target_length)

    def notes(self) -> list[str]:
        sources = targets = 0
        for source, target in self.text_lengths():
            sources += int((source > self.seq_length - 2).sum())
            targets += int((target > self.target_length).sum())
        cut = (
            f"{sources:,} sources are cut to --seq_length, {targets:,} targets to --tgt_seq_length"
        )
        return super().notes() + ([cut] if sources or targets else [])


class S2sLoss(DecoderLoss):
    term = "s2s"


class S2sTrainer(Trainer):
    def metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        return {"perplexity": perplexity(metrics["loss_s2s"])}


register_target("s2s", S2sDataLoader, S2sLoss, S2sTrainer, S2sOptions)
