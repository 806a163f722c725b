"""ELECTRA: a small generator fills the masks, and the encoder finds the tokens that it changed.

python pretrain.py --plugin examples/electra.py --target electra
"""

import dataclasses

import numpy as np
import torch
import torch.nn.functional as F

import uer


@dataclasses.dataclass
class ElectraOptions(uer.MaskingOptions, uer.TextOptions):
    generator_divisor: int = uer.option(4, "how many times narrower the generator is", minimum=1)
    detection_weight: float = uer.option(50.0, "the weight of detection in the loss", minimum=0)


class ElectraDataLoader(uer.DataLoader):
    owns_tokens = True

    def annotate(self, example, rng):
        example.predict("detection", example.tokens)
        self.masker.mask(example, rng, "generator")
        # Drawn here, the generator's luck does not depend on how a batch is divided.
        example.columns["draw"] = rng.random(len(example.tokens), dtype=np.float32)


class ElectraLoss(uer.Loss):
    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        style, width = encoder.style, encoder.hidden_size
        heads = max(style.heads_num // options.generator_divisor, 1)
        narrow = max(width // options.generator_divisor // (2 * heads), 1) * 2 * heads
        small = dataclasses.replace(
            style, hidden_size=narrow, heads_num=heads, feedforward_size=4 * narrow
        )
        self.generator = uer.TransformerEncoder(small, len(schema.tokenizer))
        self.generator.embedding.word = encoder.embedding.word
        self.generator_head = uer.MaskedTokenHead(self.generator)
        self.detector = torch.nn.Sequential(
            torch.nn.Linear(width, width), torch.nn.GELU(), torch.nn.Linear(width, 1)
        )

    def forward(self, hidden, batch):
        logits = self.detector(hidden["detection"]).float()[:, 0]
        replaced = batch.tokens != batch.labels["detection"]
        loss = F.binary_cross_entropy_with_logits(logits, replaced.float(), reduction="sum")
        correct = ((logits > 0) == replaced).sum()
        return {"detection": uer.Term(loss, correct, weight=self.options.detection_weight)}


class ElectraTrainer(uer.Trainer):
    def forward(self, batch):
        at = batch.at["generator"]
        states = self.loss.generator(batch)[at]
        generator_term = self.loss.generator_head.score(states, batch.labels["generator"])
        with torch.no_grad():
            running = self.loss.generator_head(states).float().softmax(-1).cumsum(-1)
            samples = torch.searchsorted(running, batch.columns["draw"][at, None] * running[:, -1:])
        filled = batch.with_tokens(batch.tokens.index_put((at,), samples[:, 0]))
        return {"generator": generator_term} | super().forward(filled)


uer.register_target("electra", ElectraDataLoader, ElectraLoss, ElectraTrainer, ElectraOptions)
