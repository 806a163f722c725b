import pytest
import torch

import uer
from tests.support import SAMPLES, random_examples, train, write
from uer.nn.initialisation import init_layers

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


@pytest.mark.parametrize(
    ("style", "neighbours"),
    [
        ({}, [-1, 1, -2, 2]),
        ({"hidden_size": 768, "heads_num": 4, "key_value_heads_num": 2}, [-1, 1, -2, 2]),
        ({"mask": "causal", "layernorm_positioning": "pre"}, [-1, -2, -3, -4]),
        ({"scale_embedding": True}, [-1, 1, -2, 2]),
    ],
    ids=str,
)
@torch.no_grad()
def test_under_learned_positions_each_head_starts_on_one_neighbour(style, neighbours):
    torch.manual_seed(0)
    options = uer.TransformerOptions(**{"hidden_size": 256, "layers_num": 2} | style)
    encoder, inputs = uer.TransformerEncoder(options, 5000).eval(), []
    init_layers(encoder)
    attention = encoder.stack.layers[1].attention
    attention.register_forward_pre_hook(lambda _, given: inputs.append(given[0][:128]))
    encoder(uer.collate(random_examples([128], 5000)))
    query, key = (
        part(inputs[0]).unflatten(1, (-1, options.head_size)).transpose(0, 1)
        for part in (attention.query, attention.key)
    )
    scores = query @ key.repeat_interleave(4 // len(key), 0).mT / options.head_size**0.5
    for weights, distance in zip(scores.softmax(2), neighbours, strict=True):
        assert 0.5 < weights.diagonal(distance).mean() < 0.95
