"""Each attention kernel against the formulas."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.support import STYLES, encoder_and_batch, outputs_and_gradients
from uer.data.batch import Layout
from uer.kernels.attention import AttentionSpec, FlashAttention, PaddedAttention
from uer.kernels.folding import folded
from uer.kernels.switches import switched

LENGTHS = st.lists(st.integers(1, 20), min_size=1, max_size=5)


def plain_attention(q, k, v, offsets, causal, window, table=None):
    """One sequence, head and query at a time, as the formulas are written."""
    out = torch.zeros_like(q)
    for start, stop in itertools.pairwise(offsets):
        for i, head in itertools.product(range(start, stop), range(q.shape[1])):
            seen = [
                j
                for j in range(start, stop)
                if not (causal and j > i) and abs(j - i) <= (window or math.inf)
            ]
            shared = head * k.shape[1] // q.shape[1]
            keys, values = k[seen, shared], v[seen, shared]
            if table is not None:
                reach = len(table) // 2
                relative = table[[max(-reach, min(j - i, reach)) + reach for j in seen]]
                keys, values = keys + relative, values + relative
            out[i, head] = (keys @ q[i, head] / math.sqrt(q.shape[2])).softmax(0) @ values
    return out


def attention_to_all_keys(q, k, v, query_lengths, key_lengths):
    parts = q.split(query_lengths.tolist()), *(x.split(key_lengths.tolist()) for x in (k, v))
    outputs = []
    for query, key, value in zip(*parts, strict=True):
        scores = torch.einsum("qhd,khd->hqk", query, key) / math.sqrt(q.shape[2])
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(2), value))
    return torch.cat(outputs)


@given(
    LENGTHS,
    st.booleans(),
    st.sampled_from([None, 2]),
    st.sampled_from([None, 3]),
    st.booleans(),
    st.sampled_from([2, 4]),
)
def test_padded_attention_and_its_gradients(lengths, causal, window, distance, unfused, heads):
    torch.manual_seed(0)
    layout = Layout.of(np.array(lengths))
    inputs = [torch.randn(sum(lengths), n, 4).double().requires_grad_() for n in (heads, 2, 2)]
    table = torch.randn(7, 4).double().requires_grad_() if distance else None
    spec = AttentionSpec(heads, 4, causal, window, relative_distance=distance, key_heads=2)
    with switched(unfused_attention=unfused):
        fast = PaddedAttention(layout, layout, spec, torch.float64)(*inputs, 0.0, table)
    plain = plain_attention(*inputs, layout.offsets.tolist(), causal, window, table)
    torch.testing.assert_close(fast, plain)
    leaves, upstream = inputs + [table] * bool(distance), torch.randn_like(plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, leaves, upstream) for out in (fast, plain))
    )


@pytest.mark.parametrize("no_stored_noise", [False, True])
def test_attention_dropout_keeps_the_mean_and_has_the_right_gradient(no_stored_noise):
    layout = Layout.of(np.array([200]))
    kernel = PaddedAttention(layout, layout, AttentionSpec(1, 2), torch.float64)
    torch.manual_seed(0)
    q, k, v = (torch.randn(200, 1, 2).double().requires_grad_() for _ in "qkv")

    def attend(*inputs):
        torch.manual_seed(0)
        with switched(no_stored_noise=no_stored_noise):
            return kernel(*inputs, 0.3, None)

    kept = attend(q, k, torch.ones_like(v))
    assert kept.mean().item() == pytest.approx(1, abs=0.02) and kept.std() > 0.02
    assert torch.autograd.gradcheck(attend, (q, k, v), fast_mode=True)


def test_softmax_of_short_rows_in_bf16():
    torch.manual_seed(0)
    layout = Layout.of(np.array([20, 24]))
    inputs = torch.randn(3, 44, 2, 4).bfloat16()
    kernel = PaddedAttention(layout, layout, AttentionSpec(2, 4), torch.bfloat16)
    with switched(short_softmax=False):
        plain = kernel(*inputs, 0.0, None)
    torch.testing.assert_close(kernel(*inputs, 0.0, None), plain, atol=0.02, rtol=0.02)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 30)), min_size=1, max_size=12))
def test_attention_to_other_sequences_is_the_same_in_shared_rows(pairs):
    torch.manual_seed(0)
    layouts = [Layout.of(lengths) for lengths in np.array([(20, 30), *pairs]).T]
    q, k, v = (torch.randn(len(layouts[side].rows), 2, 4) for side in (0, 1, 1))
    fast = PaddedAttention(*layouts, AttentionSpec(2, 4), q.dtype)(q, k, v, 0.0, None)
    plain = attention_to_all_keys(q, k, v, *(layout.lengths for layout in layouts))
    torch.testing.assert_close(fast, plain)


def test_short_sequences_share_rows_and_even_ones_do_not():
    ragged, even = (Layout.of(np.array(each)) for each in ([9, 32, 8, 15, 23, 9], [30, 32, 25]))
    assert folded(ragged, ragged)[0].filled.shape == (3, 32)
    assert folded(even, even) is None


@pytest.mark.parametrize("style", STYLES)
def test_shared_rows_change_nothing(style):
    encoder, batch = encoder_and_batch(**style)
    assert folded(batch.layout, batch.layout)
    shared = outputs_and_gradients(encoder, encoder.read(batch))
    with switched(folding=False):
        assert not folded(batch.layout, batch.layout)
        apart = outputs_and_gradients(encoder, encoder.read(batch))
    torch.testing.assert_close(shared, apart, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "style",
    [
        *STYLES[:3],
        {"mask": "causal", "local_window": 2},
        {
            "mask": "causal",
            "heads_num": 4,
            "key_value_heads_num": 2,
            "remove_attention_scale": True,
        },
    ],
)
def test_the_flash_operator_is_called_as_its_schema_says(monkeypatch, style):
    """A plain stand-in takes the operator's place. The CUDA test below runs the real one."""

    def flash(q, k, v, q_offsets, k_offsets, q_most, k_most, rate, causal, debug, **windows):
        assert (q_offsets.dtype, len(q)) == (torch.int32, q_offsets[-1])
        assert q_most >= q_offsets.diff().max() and k_most >= k_offsets.diff().max()
        calls.append(len(q))
        left = windows["window_size_left"]
        assert windows["window_size_right"] == (0 if causal and left else left)
        meta = [x.to("meta", torch.bfloat16) for x in (q, k, v)] + [q_offsets.to("meta")] * 2
        assert real(*meta, q_most, k_most, rate, causal, debug, **windows)[0].shape == q.shape
        if windows["scale"]:
            q = q * windows["scale"] * math.sqrt(q.shape[2])
        if torch.equal(q_offsets, k_offsets):
            return (plain_attention(q, k, v, q_offsets.tolist(), causal, left),)
        assert not causal and left is None  # Those would need each query's position.
        return (attention_to_all_keys(q, k, v, q_offsets.diff(), k_offsets.diff()),)

    encoder, batch = encoder_and_batch((14, 7, 9, 1), **style)
    padded, real, calls = encoder.read(batch), torch.ops.aten._flash_attention_forward, []
    monkeypatch.setattr(FlashAttention, "suits", staticmethod(lambda *_: True))
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash)
    torch.testing.assert_close(encoder.read(batch), padded, atol=1e-4, rtol=1e-4)
    assert len(calls) == 2


@pytest.mark.cuda
@pytest.mark.parametrize("style", [*STYLES, {"mask": "causal", "local_window": 2}])
def test_cuda_kernels_in_bf16_follow_the_cpu(style):
    encoder, batch = encoder_and_batch(**style)
    wanted = outputs_and_gradients(encoder, encoder.read(batch))
    with torch.autocast("cuda", torch.bfloat16):
        states = encoder.cuda().read(batch.to(torch.device("cuda")))
    found = outputs_and_gradients(encoder, states)
    for plain, fast in ((wanted[0].values(), found[0].values()), (wanted[1], found[1])):
        plain, fast = (
            torch.cat([x.flatten().float().cpu() for x in each]) for each in (plain, fast)
        )
        assert (plain - fast).norm() < 0.1 * plain.norm()
