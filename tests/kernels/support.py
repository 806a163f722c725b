"""What the tests of kernels share."""

import numpy as np
import torch

import uer
from tests.support import random_examples, shaken


def relative_error(found, wanted):
    return ((found.double() - wanted).norm() / wanted.norm()).item()


STYLES = [
    {},
    {"mask": "causal", "layernorm_positioning": "pre"},
    {"position_embedding": "rotary", "local_window": 2, "feed_forward": "gated"},
    {"position_embedding": "relative_learned", "relative_distance": 2},
    {"mask": "causal_with_prefix", "parameter_sharing": True, "emb_size": 8},
    {"mask": "causal", "position_embedding": "rotary", "layernorm_kind": "rms", "heads_num": 4}
    | {"key_value_heads_num": 2, "attention_head_size": 16, "query_key_norm": True}
    | {"attention_bias": "qkv", "rope_scaling": "yarn", "rope_factor": 2.0},
    {"position_embedding": "relative_buckets", "relative_attention_buckets_num": 8}
    | {"relative_distance": 9, "remove_attention_scale": True, "hidden_act": "relu_squared"},
]


def encoder_and_batch(lengths=(30, 7, 19, 1), **style):
    options = uer.TransformerOptions(**{"hidden_size": 32, "heads_num": 2, "layers_num": 2} | style)
    examples = random_examples(lengths)
    for example in examples:
        at = np.arange(len(example.tokens))[2::5]
        example.predict("some", at, at).predict("last", 0, -1)
    return shaken(uer.TransformerEncoder(options, 50)), uer.collate(examples)


def outputs_and_gradients(encoder, states):
    total = sum(each.float().sin().sum() for each in states.values())
    return states, torch.autograd.grad(total, list(encoder.parameters()))


def operators_of(function):
    """The result of a call, and the names of the operators that it ran."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = function()
    return result, {event.name for event in profile.events()}
