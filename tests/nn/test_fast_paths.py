"""Each fast path beside its plain version."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import uer
from tests.support import random_examples, shaken
from uer.data.batch import Layout
from uer.nn import attention_kernels, losses
from uer.nn.attention import Attention, Plan, Rows
from uer.nn.attention_kernels import Sight, VariableLength
from uer.nn.basics import dropout, with_rows
from uer.training.compute import accelerate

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
            keys, values = k[seen, head], v[seen, head]
            if table is not None:
                reach = len(table) // 2
                relative = table[[max(-reach, min(j - i, reach)) + reach for j in seen]]
                keys, values = keys + relative, values + relative
            out[i, head] = (keys @ q[i, head] / math.sqrt(q.shape[2])).softmax(0) @ values
    return out


@given(
    LENGTHS, st.booleans(), st.sampled_from([None, 2]), st.sampled_from([None, 3]), st.booleans()
)
def test_padded_attention_with_filler_and_relative_positions(lengths, causal, window, reach, fused):
    torch.manual_seed(0)
    count = sum(lengths)
    inputs = [torch.randn(count, 2, 4, dtype=torch.float64, requires_grad=True) for _ in "qkv"]
    table = torch.randn(7, 4, dtype=torch.float64, requires_grad=True) if reach else None
    rows = Rows(Layout.of(np.array(lengths)), count + 3)
    options = uer.TransformerOptions(hidden_size=8, heads_num=2)
    kernel = Plan.of(rows, rows, Sight(causal, window, reach=reach), inputs[0], options).kernel
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention_kernels, "LONGEST_UNFUSED", 0 if fused else 99)
        fast = kernel(*(with_rows(x, count + 3) for x in inputs), 0.0, table)[:count]
    plain = plain_attention(*inputs, rows.layout.offsets.tolist(), causal, window, table)
    torch.testing.assert_close(fast, plain)
    leaves, upstream = inputs + [table] * bool(reach), torch.randn_like(plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, leaves, upstream) for out in (fast, plain))
    )


def test_the_fixed_relative_table_interleaves_sines_and_cosines_of_the_shifted_index():
    options = uer.TransformerOptions(
        hidden_size=12, heads_num=2, position_embedding="relative_fixed"
    )
    attention = Attention(options, within_sequence=True)
    wanted = [
        [(math.cos if d % 2 else math.sin)(r / 10000 ** (d // 2 * 2 / 6)) for d in range(6)]
        for r in range(129)
    ]
    torch.testing.assert_close(attention.relative, torch.tensor(wanted))
    assert "relative" not in attention.state_dict()


@given(st.integers(0, 300), st.booleans(), st.sampled_from([1.0, 300.0]))
def test_the_fused_vocabulary_loss(rows, has_bias, scale):
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, requires_grad=True) for shape in ((rows, 8), (70, 8), (70,))
    )
    leaves, bias, labels = (
        [x, weight] + [bias] * has_bias,
        bias if has_bias else None,
        torch.randint(70, (rows,)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(losses, "CPU_CHUNK", 1)
        fast = losses.vocabulary_cross_entropy(x * scale, weight, bias, labels)
    plain = uer.cross_entropy(F.linear(x * scale, weight, bias), labels)
    torch.testing.assert_close(fast[:2], plain[:2])
    grads = (torch.autograd.grad(0.3 * term.loss / scale, leaves) for term in (fast, plain))
    torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)


def test_equal_logits_do_not_count_as_right():
    term = losses.vocabulary_cross_entropy(
        torch.zeros(4, 2), torch.ones(9, 2), None, torch.arange(4)
    )
    assert (term.loss.item(), term.correct.item()) == (pytest.approx(4 * math.log(9)), 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_is_unbiased_independent_and_seeded(dtype):
    x = torch.ones(999, 1001, dtype=dtype, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(x, 0.2, True), dropout(x, 0.2, True)
    assert first.unique().tolist() == [0, 1.25]
    assert (first == 0).float().mean() == pytest.approx(0.2, abs=0.002)
    for other in (second, first.roll(1, 1)):
        assert ((first == 0) & (other == 0)).float().mean() == pytest.approx(0.04, abs=0.001)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(dropout(x, 0.2, True), first)


STYLES = [
    {},
    {"mask": "causal", "layernorm_positioning": "pre"},
    {"position_embedding": "rotary", "local_window": 2, "feed_forward": "gated"},
    {"position_embedding": "relative_learned", "relative_distance": 2},
    {"mask": "causal_with_prefix", "parameter_sharing": True, "emb_size": 8},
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


@pytest.mark.parametrize("style", STYLES)
def test_the_last_layer_computed_only_where_it_is_read(style):
    encoder, batch = encoder_and_batch(**style)
    assert batch.read is not None
    plain = {term: encoder(batch)[at] for term, at in batch.at.items()}
    results = (outputs_and_gradients(encoder, states) for states in (encoder.read(batch), plain))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("compile", [False, True])
def test_recomputed_and_compiled_layers_with_dropout_and_changing_shapes(compile):
    results = []
    for fast in (False, True):
        torch.manual_seed(0)
        encoder = encoder_and_batch()[0].train()
        accelerate(encoder, compile and fast, recompute=fast and not compile)
        results.append([])
        for number, lengths in enumerate([(30, 7, 19), (50, 41, 9, 33, 20), (66, 20, 18, 25)]):
            torch.manual_seed(1)
            with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
                states = encoder(encoder_and_batch(lengths)[1])
            results[-1].append(outputs_and_gradients(encoder, {"all": states}))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("style", [*STYLES[:3], {"mask": "causal", "local_window": 2}])
def test_the_flash_operator_is_called_as_its_schema_says(monkeypatch, style):
    """A plain stand-in takes the operator's place. The CUDA test below runs the real one."""

    def flash(q, k, v, q_offsets, k_offsets, q_most, k_most, rate, causal, debug, **windows):
        assert (q_offsets.dtype, len(q)) == (torch.int32, q_offsets[-1])
        assert torch.equal(q_offsets, k_offsets)
        assert min(q_most, k_most) >= q_offsets.diff().max()
        left = windows["window_size_left"]
        assert windows["window_size_right"] == (0 if causal and left else left)
        meta = [x.to("meta", torch.bfloat16) for x in (q, k, v)] + [q_offsets.to("meta")] * 2
        assert real(*meta, q_most, k_most, rate, causal, debug, **windows)[0].shape == q.shape
        return (plain_attention(q, k, v, q_offsets.tolist(), causal, left),)

    encoder, batch = encoder_and_batch((14, 7, 9, 1), **style)
    padded, real = encoder.read(batch), torch.ops.aten._flash_attention_forward
    monkeypatch.setattr(VariableLength, "suits", staticmethod(lambda *_: True))
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash)
    torch.testing.assert_close(encoder.read(batch), padded, atol=1e-4, rtol=1e-4)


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
