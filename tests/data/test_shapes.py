"""Fixed shapes are few, hold little filler, and change no result."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import uer
from tests.kernels.support import STYLES, encoder_and_batch, outputs_and_gradients
from tests.support import random_examples, shared, source
from uer.data.parcel import Parcel
from uer.data.shapes import Shapes, shape_of, token_count_of
from uer.data.stream import Stream

LENGTHS = st.lists(st.integers(1, 40), min_size=3, max_size=3)


def masked_batch(lengths, every=4):
    examples = random_examples(lengths)
    for example in examples:
        at = np.arange(len(example.tokens))[1::every]
        example.predict("some", at, at).predict("first", 0.5, 0)
        example.columns["twice"], example.decoder_tokens = 2 * example.tokens, example.tokens[::2]
    return uer.collate(examples)


@given(st.lists(LENGTHS, min_size=1, max_size=4), LENGTHS, st.sampled_from([1, 4]))
def test_any_batch_is_kept_whole(sample, lengths, every):
    batch = masked_batch(lengths, every)
    padded = Shapes([masked_batch(each) for each in sample]).pad(batch)
    assert padded.tokens[padded.layout.is_real].equal(batch.tokens)
    assert padded.columns["twice"].equal(2 * padded.tokens)
    for one, other in ((batch, padded), (batch.decoder, padded.decoder)):
        wanted, grid = (each.layout.pad(each.tokens) for each in (one, other))
        assert grid[:, : wanted.shape[1]].equal(wanted) and grid.sum() == wanted.sum()
        assert other.layout.unpad(grid)[: len(one.tokens)].equal(one.tokens)
    for term, labels in batch.labels.items():
        scored = padded.scored(term)
        assert padded.labels[term][scored].equal(labels)
        assert set(padded.labels[term][~scored].tolist()) <= {-100}
        assert padded.at[term][scored].equal(batch.at[term])
        if padded.read:
            assert padded.read.tokens[padded.read.rows[term]][scored].equal(batch.at[term])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("style", STYLES, ids=str)
def test_filler_changes_no_state_and_no_gradient(style, device):
    encoder, batch = encoder_and_batch(**style)
    padded = Shapes([encoder_and_batch((50, 30, 30, n))[1] for n in (9, 60)]).pad(batch)
    assert len(padded.tokens) > 2 * len(batch.tokens) and len(padded.at["some"]) > len(
        batch.at["some"]
    )
    results, encoder = [], encoder.to(device)
    for each in (batch, padded):
        with torch.autocast(device, torch.float16, enabled=device == "cuda"):
            states = encoder.read(each.to(encoder.device))
        real = {term: states[term][: len(at)] for term, at in batch.at.items()}
        results.append(outputs_and_gradients(encoder, real))
    tolerance = 1e-4 if device == "cpu" else 0.05
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(("target", "size"), [("bert", 144), ("mlm", 600)])
def test_real_text_takes_few_shapes_and_little_filler(target, size):
    """`benchmarks/host_work.py` counts the same over 1,000 updates."""
    vocabulary, corpus = (
        shared("vocab/google_uncased_en_vocab.txt"),
        shared("corpora/en_docs.valid.txt"),
    )
    stream = Stream(
        [source(uer.preprocess(corpus_path=corpus, vocab_path=vocabulary), [target])], [], 0
    )
    batches = [
        uer.collate(stream.examples(range(n * size, n * size + size), 0)) for n in range(100)
    ]
    padded = [shape_of(each) for each in map(Shapes(batches[:32]).pad, batches)]
    assert len(set(map(str, padded))) <= 4
    assert 1 < sum(map(token_count_of, padded)) / sum(b.token_count for b in batches) < 1.05


def test_a_parcel_holds_every_tensor_in_one_aligned_block():
    batch = masked_batch([1, 1, 1])
    parcel = Parcel.of({"batch": batch, "count": 3})
    block = torch.from_numpy(parcel.block).clone()
    found = parcel.unpack(block)
    assert repr(found) == repr({"batch": batch, "count": 3})
    for tensor in (found["batch"].layout.offsets, found["batch"].decoder.layout.filled):
        assert tensor.untyped_storage() is block.untyped_storage() and tensor.data_ptr() % 64 == 0
