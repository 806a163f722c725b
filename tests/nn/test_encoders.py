"""Generated from the registry: what each encoder lets a position see."""

import itertools

import numpy as np
import pytest
import torch

import uer
from tests.support import random_examples, shaken
from uer.model.architecture import choose_encoder
from uer.registry import ENCODERS
from uer.settings import Settings

VARIANTS = [{"encoder": name} for name in ENCODERS] + [
    {"encoder": "transformer", "mask": "causal_with_prefix"},
    {
        "encoder": "gpt",
        "position_embedding": "rotary",
        "local_window": 3,
        "layernorm_positioning": "pre",
    },
    {"encoder": "gpt", "position_embedding": "relative_fixed"},
    {"encoder": "lstm", "bidirectional": True},
    {"encoder": "gru", "bidirectional": True, "emb_size": 6},
]
each_variant = pytest.mark.parametrize(
    "variant", VARIANTS, ids=lambda v: "-".join(map(str, v.values()))
)


def build(variant):
    torch.manual_seed(0)
    name, options = choose_encoder(Settings({"hidden_size": 16, "layers_num": 3} | variant))
    return shaken(ENCODERS[name](options, 50))


@each_variant
def test_a_position_depends_on_exactly_what_its_visibility_allows(variant):
    encoder, (example,) = build(variant), random_examples([6])
    before = encoder(uer.collate([example]))
    for changed in range(6):
        tokens = example.tokens.copy()
        tokens[changed] = 1
        moved = encoder(uer.collate([uer.Example(tokens, example.segments)])) != before
        at = np.arange(6)
        halves = {
            "full": (at >= 0, at >= 0),
            "causal": (at >= changed,) * 2,
            "prefix": ((at >= changed) | (changed < 3),) * 2,
            "split": (at >= changed, at <= changed),
        }[encoder.visibility]
        assert [half.any(1).tolist() for half in moved.chunk(2, 1)] == [h.tolist() for h in halves]


@each_variant
def test_no_sequence_depends_on_its_neighbours(variant):
    encoder, examples = build(variant), random_examples([9, 1, 33, 4])
    alone = torch.cat([encoder(uer.collate([example])) for example in examples])
    torch.testing.assert_close(encoder(uer.collate(examples)), alone, atol=1e-4, rtol=1e-4)


@each_variant
def test_every_layer_has_a_state(variant):
    encoder, batch = build(variant), uer.collate(random_examples([40, 3]))
    states = list(encoder.layer_states(batch))
    assert [each.shape for each in states] == [(43, 16)] * 3
    assert not any(torch.equal(a, b) for a, b in itertools.combinations(states, 2))


def test_the_gated_convolution_equals_torchs():
    encoder = build({"encoder": "gatedcnn", "block_size": 3})
    batch = uer.collate(random_examples([7]))
    filters = encoder.layers[0].filters
    kernel = filters.weight.unflatten(1, (3, 16)).transpose(1, 2)
    padded = torch.nn.functional.pad(encoder.embedding(batch).T, (2, 0))
    value, gate = torch.conv1d(padded, kernel, filters.bias).T.chunk(2, 1)
    torch.testing.assert_close(next(encoder.layer_states(batch)), value * gate.sigmoid())
