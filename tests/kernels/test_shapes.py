"""Filler rows keep shapes few, change no result, and never reach a caller."""

import pytest
import torch

import uer
from tests.kernels.support import STYLES, encoder_and_batch, outputs_and_gradients
from tests.support import random_examples, shaken
from uer.kernels.shapes import with_filler
from uer.kernels.switches import switched
from uer.nn.encoders.gated_cnn import GatedCnnEncoder, GatedCnnOptions


def test_row_counts_are_few_and_close():
    counts = {count: len(with_filler(torch.empty(count))) for count in range(4097)}
    assert len(set(counts.values())) < 4096 / 25
    assert all(0 <= rows - count <= max(15, count / 32) for count, rows in counts.items())


def assert_filler_changes_nothing(network, layer, states):
    results, rows = [], []
    layer.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    for filler_rows in (True, False):
        with switched(filler_rows=filler_rows):
            results.append(outputs_and_gradients(network, states()))
    assert rows[0] > rows[-1]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("style", STYLES)
def test_filler_in_a_transformer(style):
    encoder, batch = encoder_and_batch((90, 7, 69, 1), **style)

    def states():
        return encoder.read(batch) | dict(enumerate(encoder.layer_states(batch)))

    assert len(with_filler(batch.read.tokens)) > len(batch.read.tokens)
    assert_filler_changes_nothing(encoder, encoder.stack.layers[0], states)


def test_filler_in_a_decoder_and_its_memory():
    encoder, source = encoder_and_batch(position_embedding="rotary")
    decoder = shaken(uer.build_decoder(encoder, uer.DecoderOptions()))
    batch, memory = uer.collate(random_examples([9, 20, 3, 5])), torch.randn(57, 32)

    def states():
        return {"all": decoder(batch, uer.Memory(memory, source.layout))}

    assert_filler_changes_nothing(decoder, decoder.stack.layers[0], states)


def test_filler_in_a_gated_cnn():
    encoder = shaken(GatedCnnEncoder(GatedCnnOptions(hidden_size=8, layers_num=2), 50))
    batch = uer.collate(random_examples([30, 7]))
    assert_filler_changes_nothing(encoder, encoder.layers[0], lambda: {"all": encoder(batch)})
