"""data2vec: from masked text, predict what a slowly following teacher makes of the whole text.

python pretrain.py --plugin examples/data2vec.py --target data2vec
"""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import uer


@dataclass
class Data2vecOptions(uer.MaskingOptions, uer.TextOptions):
    teacher_layers: int = uer.option(8, "average so many of the teacher's top layers", minimum=1)
    teacher_decay: float = uer.option(0.999, "how much of itself the teacher keeps at first")
    teacher_final_decay: float = uer.option(0.9999, "and at the end of the run")


class Data2vecDataLoader(uer.DataLoader):
    owns_tokens = True

    def annotate(self, example, rng):
        self.masker.mask(example, rng, "data2vec")


class Data2vecLoss(uer.Loss):
    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        # Frozen, it is saved with the model but stays out of the optimizer and of dropout.
        self.teacher = copy.deepcopy(encoder).requires_grad_(False)
        self.head = torch.nn.Linear(encoder.hidden_size, encoder.hidden_size)

    def forward(self, hidden, batch):
        at = batch.at["data2vec"]
        whole = batch.with_tokens(batch.tokens.index_put((at,), batch.labels["data2vec"]))
        layers = [states[at].float() for states in self.teacher.layer_states(whole)]
        top = torch.stack(layers[-self.options.teacher_layers :])
        wanted = F.layer_norm(top, top.shape[-1:]).mean(0)
        errors = F.smooth_l1_loss(self.head(hidden["data2vec"]).float(), wanted, reduction="none")
        return {"data2vec": errors.mean(1).sum()}


class Data2vecTrainer(uer.Trainer):
    def after_update(self, progress):
        first, final = self.options.teacher_decay, self.options.teacher_final_decay
        pairs = zip(self.loss.teacher.parameters(), self.encoder.parameters(), strict=True)
        for teacher, student in pairs:
            teacher.lerp_(student, 1 - (first + (final - first) * progress))


uer.register_target("data2vec", Data2vecDataLoader, Data2vecLoss, Data2vecTrainer, Data2vecOptions)
