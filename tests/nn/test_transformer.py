"""The transformer's shortcuts against its plain forward pass."""

import math
import re

import numpy as np
import pytest
import torch

import uer
from tests.kernels.support import STYLES, encoder_and_batch, outputs_and_gradients
from tests.support import ROOT
from uer.data.batch import Layout
from uer.nn.attention import Attention
from uer.nn.cache import Cache
from uer.training.fast_layers import FastLayers


def test_the_model_code_has_no_device_test_and_no_filler():
    texts = {path.name: path.read_text() for path in (ROOT / "uer/nn").rglob("*.py")}
    assert "transformer.py" in texts
    for name, text in texts.items():
        assert not re.findall(r"is_cpu|is_cuda|device\.type|filler|pad_rows|FAST", text), name


def test_the_fixed_relative_table_interleaves_sines_and_cosines_of_the_shifted_index():
    options = uer.TransformerOptions(
        hidden_size=12, heads_num=2, position_embedding="relative_fixed"
    )
    attention = Attention(options, is_self_attention=True)
    wanted = [
        [(math.cos if d % 2 else math.sin)(r / 10000 ** (d // 2 * 2 / 6)) for d in range(6)]
        for r in range(129)
    ]
    torch.testing.assert_close(attention.relative, torch.tensor(wanted))
    assert "relative" not in attention.state_dict()


@pytest.mark.parametrize("style", STYLES)
def test_the_last_layer_computed_only_where_it_is_read(style):
    encoder, batch = encoder_and_batch(**style)
    assert batch.read is not None
    plain = {term: encoder(batch)[at] for term, at in batch.at.items()}
    results = (outputs_and_gradients(encoder, states) for states in (encoder.read(batch), plain))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("style", [{}, {"parameter_sharing": True}, {"local_window": 2}])
@torch.no_grad()
def test_each_layer_has_its_own_keys_in_the_cache(style):
    encoder, batch = encoder_and_batch([40], mask="causal", layers_num=4, segments_num=0, **style)
    cache, steps = Cache(), []
    for positions in np.split(np.arange(40), [35, 36]):
        tokens, layout = batch.tokens[positions], Layout.of(np.array([len(positions)]), positions)
        steps.append(encoder.extend(uer.Batch(tokens, tokens * 0, layout), cache))
    torch.testing.assert_close(torch.cat(steps), encoder(batch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("compile", [False, True])
def test_recomputed_and_compiled_layers_with_dropout_and_changing_shapes(compile):
    results = []
    for fast in (False, True):
        torch.manual_seed(0)
        encoder = encoder_and_batch()[0].train()
        compiling = "layers" if compile and fast else None
        layers = FastLayers(encoder, compiling, recompute=fast and not compile, half=None)
        results.append([])
        # Batches whose sequences share rows, and batches whose sequences do not.
        kinds = [(30, 27, 19), (60, 9, 8, 7, 20, 31), (50, 41, 39, 33), (66, 20, 18, 25, 3, 9, 14)]
        for number, lengths in enumerate(kinds):
            torch.manual_seed(1)
            stance = torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default")
            with stance, layers.installed(), torch._dynamo.error_on_graph_break(True):
                states = encoder(encoder_and_batch(lengths)[1])
            results[-1].append(outputs_and_gradients(encoder, {"all": states}))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
    # Other users of the compiler in this process keep its defaults.
    assert torch.fx.experimental._config.use_duck_shape
    assert not torch._dynamo.config.specialize_float


@pytest.mark.parametrize("recompute", [False, True])
def test_recomputation_runs_each_layer_again_in_the_backward_pass(recompute):
    (encoder, batch), calls = encoder_and_batch(), []
    encoder.stack.layers[0].attention.register_forward_pre_hook(lambda *_: calls.append(1))
    with FastLayers(encoder.train(), None, recompute, half=None).installed():
        states = encoder(batch)
    states.sum().backward()
    assert len(calls) == 1 + recompute


def test_the_sum_of_the_layers_may_outgrow_fp16():
    encoder, batch = encoder_and_batch(layernorm_positioning="pre", layers_num=3)
    for layer in encoder.stack.layers:
        layer.feed_forward.down.bias.data[0] = 30_000
    with torch.autocast("cpu", torch.float16):
        found = encoder(batch)
    torch.testing.assert_close(found.float(), encoder(batch), atol=0.01, rtol=0.01)
