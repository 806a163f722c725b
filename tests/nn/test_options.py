"""The options of today's layers in the fixed-shape step, and the settings that are refused."""

import numpy as np
import pytest
import torch

import uer
from tests.support import shaken
from uer.data.schema import Schema
from uer.data.shapes import Shapes
from uer.model.architecture import Architecture
from uer.resources import read_config
from uer.settings import Settings
from uer.text.choice import TokenizerChoice

SMALL = {"hidden_size": 16, "heads_num": 4, "key_value_heads_num": 2, "attention_head_size": 8}
SMALL |= {"layers_num": 1, "feedforward_size": 16, "dropout": 0.0}
MORE = {"query_key_norm": True, "attention_bias": "qkv", "rope_scaling": "yarn", "rope_factor": 2}


def examples(target, lengths):
    for length in lengths:
        example = uer.Example(tokens := np.arange(length) % 7 + 3)
        if target == "s2s":
            example.decoder_tokens = tokens = tokens[: length // 2]
        at = np.arange(length) if target == "lm" else None
        yield example.predict(target, length % 2 if target == "cls" else tokens, at)


@pytest.mark.parametrize(
    ("preset", "target", "more"),
    [
        ("llama/tiny", "lm", MORE),
        ("t5/mini", "s2s", {}),
        ("t5/mini", "cls", {"pooling": "decoder"}),
    ],
)
def test_they_compile_whole_and_ignore_filler(preset, target, more):
    tokenizer = TokenizerChoice.of(Settings({"tokenizer": "char"})).build(["abcdefgh"])
    settings = Settings(read_config(preset) | SMALL | more | {"target": [target]})
    network = shaken(Architecture(settings).network(Schema(tokenizer, names={"label": ["a", "b"]})))
    batch, larger = (uer.collate([*examples(target, each)]) for each in ((9, 4, 6), (12, 20, 7)))
    padded = Shapes([batch, larger]).pad(batch)
    assert len(padded.tokens) > len(batch.tokens)
    compiled = torch.compile(network, fullgraph=True, dynamic=False, backend="eager")
    results = [
        (loss, torch.autograd.grad(loss, list(network.parameters())))
        for loss in (network(batch)[target].loss, compiled(padded)[target].loss)
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key_value_heads_num": 5}, "multiple of --key_value_heads_num 5"),
        ({"position_embedding": "rotary", "attention_head_size": 3}, "even"),
        ({"rope_scaling": "linear"}, "needs --position_embedding rotary"),
        ({"position_embedding": "rotary", "rope_factor": 2}, "needs --rope_scaling"),
        ({"position_embedding": "rotary", "rope_scaling": "llama3", "rope_slow_turns": 4}, "below"),
        ({"position_embedding": "relative_buckets", "relative_distance": 16}, "over half"),
        ({"position_embedding": "relative_buckets", "mask": "causal_with_prefix"}, "cannot use"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(uer.UerError, match=message):
        uer.TransformerOptions(**settings)
