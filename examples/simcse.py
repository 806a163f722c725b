"""SimCSE: a sentence must find its own second view among those of the whole batch.

python pretrain.py --plugin examples/simcse.py --target simcse
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

import uer

HELD_OUT_MASK_RATE = 0.3


@dataclass
class SimcseOptions:
    simcse_temperature: float = uer.option(0.05, "divides the cosine similarities", minimum=1e-6)
    view_mask_rate: float = uer.option(
        0.0, "the share of tokens masked in the second view; at 0, only dropout differs", maximum=1
    )


class SimcseDataLoader(uer.DataLoader):
    def example(self, index, rng):
        example = super().example(index, rng)
        # Held-out data is scored without dropout, so its views must differ by their masks.
        rate = self.options.view_mask_rate if self.training else HELD_OUT_MASK_RATE
        hidden = (rng.random(len(example.tokens)) < rate) & (example.origin >= 0)
        example.columns["view"] = np.where(hidden, self.tokenizer.id("mask"), example.tokens)
        return example.predict("simcse", 0)


class SimcseLoss(uer.Loss):
    def forward(self, hidden, batch):
        first, second = (
            F.normalize(batch.layout.mean(hidden[view])) for view in ("first", "second")
        )
        candidates, own = uer.gather(second)
        logits = first @ candidates.T / self.options.simcse_temperature
        labels = torch.arange(own, own + len(first), device=first.device)
        return {"simcse": uer.cross_entropy(logits, labels)}


class SimcseTrainer(uer.Trainer):
    examples_interact = True

    def forward(self, batch):
        second = batch.with_tokens(batch.columns["view"])
        return self.loss({"first": self.encoder(batch), "second": self.encoder(second)}, batch)


uer.register_target("simcse", SimcseDataLoader, SimcseLoss, SimcseTrainer, SimcseOptions)
