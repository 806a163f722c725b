import pytest
import torch

import uer
from tests.support import SAMPLES, train, write

WITH_TEACHER = """
import uer
from uer.targets.mlm import MlmDataLoader, MlmLoss, MlmOptions

class Loss(MlmLoss):
    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        trained = uer.load("teacher.bin", precision="fp32").network.requires_grad_(TRAINABLE)
        self.teacher, self.teacher_head = trained.encoder, trained.loss["mlm"].head

    def forward(self, hidden, batch):
        logits = self.teacher_head(self.teacher(batch)[batch.at["mlm"]])
        return {"mlm": super().forward(hidden, batch)["mlm"].loss + 0 * logits.sum()}

uer.register_target("mine", MlmDataLoader, Loss, options=MlmOptions)
"""


@pytest.mark.parametrize("trainable", [False, True])
def test_modern_init_leaves_a_loaded_teacher_as_it_is(trainable):
    uer.preprocess(corpus_path=SAMPLES["documents"], quiet=True)
    teacher = train("dataset.pt", "teacher.bin", target="mlm", total_steps=3).network
    plugin = write("mine.py", WITH_TEACHER.replace("TRAINABLE", str(trainable)))
    flags = {"init": "modern", "total_steps": 1, "learning_rate": 1e-9}
    loss = train("dataset.pt", target="mine", plugin=plugin, **flags).network.loss["mine"]
    torch.testing.assert_close(loss.teacher.state_dict(), teacher.encoder.state_dict())
    head = teacher.loss["mlm"].head
    torch.testing.assert_close(loss.teacher_head.state_dict(), head.state_dict())
    dense = loss.head.dense.weight
    torch.testing.assert_close(dense, torch.eye(len(dense)))
