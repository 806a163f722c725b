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
from uer.kernels import folding, maxima, products
from uer.kernels.dropout import dropout, thin
from uer.nn import attention_kernels, vocabulary_loss
from uer.nn.attention import Attention, Plan
from uer.nn.attention_kernels import Rows, Sight, VariableLength
from uer.nn.basics import with_rows
from uer.nn.compiling import accelerate

LENGTHS = st.lists(st.integers(1, 20), min_size=1, max_size=5)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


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


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 30)), min_size=1, max_size=12))
def test_attention_to_other_sequences_is_the_same_in_shared_rows(pairs):
    torch.manual_seed(0)
    layouts = [Layout.of(lengths) for lengths in np.array([(20, 30), *pairs]).T]
    q, k, v = (torch.randn(len(layouts[side].rows), 2, 4) for side in (0, 1, 1))
    rows = [Rows(layout, len(layout.rows)) for layout in layouts]
    fast = attention_kernels.Padded(*rows, Sight(), 2, q.dtype)(q, k, v, 0.0, None)
    parts = (x.split(layouts[side].lengths.tolist()) for x, side in ((q, 0), (k, 1), (v, 1)))
    plain = [
        torch.einsum("hqk,khd->qhd", (torch.einsum("qhd,khd->hqk", a, b) / 2).softmax(2), c)
        for a, b, c in zip(*parts, strict=True)
    ]
    torch.testing.assert_close(fast, torch.cat(plain))


def test_short_sequences_share_rows_and_even_ones_do_not():
    ragged, even = (Layout.of(np.array(each)) for each in ([9, 32, 8, 15, 23, 9], [30, 32, 25]))
    assert folding.folded(ragged, ragged)[0].filled.shape == (3, 32)
    assert folding.folded(even, even) is None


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
        patch.setattr(vocabulary_loss, "CPU_CHUNK", 7000)
        patch.setattr(vocabulary_loss, "BLOCK_STEP", 64)
        patch.setattr(vocabulary_loss, "BLOCK_LOGITS", 1000)
        fast = vocabulary_loss.vocabulary_cross_entropy(x * scale, weight, bias, labels)
    plain = uer.cross_entropy(F.linear(x * scale, weight, bias), labels)
    torch.testing.assert_close(fast[:2], plain[:2])
    grads = (torch.autograd.grad(0.3 * term.loss / scale, leaves) for term in (fast, plain))
    torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)


def test_equal_logits_do_not_count_as_right():
    term = vocabulary_loss.vocabulary_cross_entropy(
        torch.zeros(4, 2), torch.ones(9, 2), None, torch.arange(4)
    )
    assert (term.loss.item(), term.correct.item()) == (pytest.approx(4 * math.log(9)), 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_vocabulary_loss_with_barred_tokens_and_equal_ones(dtype):
    torch.manual_seed(0)
    x, weight = torch.randn(1100, 8, requires_grad=True), torch.randn(8).repeat(4096, 1) / 4
    bias = torch.zeros(4096).index_fill(0, torch.arange(2000, 4096), -torch.inf)
    with torch.autocast("cpu", dtype, dtype != torch.float32):
        term = vocabulary_loss.vocabulary_cross_entropy(x, weight, bias, torch.arange(1100))
    assert (term.loss.item(), term.correct) == (pytest.approx(1100 * math.log(2000), rel=1e-3), 0)
    assert torch.autograd.grad(term.loss, x, retain_graph=True)[0].abs().max() < 0.02
    with pytest.raises(uer.UerError, match="once"):
        term.loss.backward()


def test_the_vocabulary_loss_refuses_a_gradient_of_its_gradient():
    x = torch.ones(2, 3, requires_grad=True)
    term = vocabulary_loss.vocabulary_cross_entropy(x, torch.eye(3), None, torch.arange(2))
    with pytest.raises(uer.UerError, match="cross_entropy"):
        torch.autograd.grad(term.loss, x, create_graph=True)


def relative_error(found, wanted):
    return ((found.double() - wanted).norm() / wanted.norm()).item()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("rows", "level"), [(5, 0), (600, -20), (1100, 0), (1100, -70), (40, 70)])
def test_the_vocabulary_loss_in_half_precision_follows_double(device, dtype, rows, level):
    torch.manual_seed(0)
    weight, bias = torch.randn(4100, 32) / 4, torch.randn(4100) + level
    labels = torch.randint(4100, (rows,))
    x = torch.randn(rows, 32) + 6 * weight[labels] * (torch.arange(rows) % 2)[:, None]
    leaves = [
        each.to(dtype).to(device, torch.float32).requires_grad_() for each in (x, weight, bias)
    ]
    with torch.autocast(device, dtype):
        fast = vocabulary_loss.vocabulary_cross_entropy(*leaves, labels.to(device))
    logits = F.linear(*(leaf.double() for leaf in leaves))
    plain = F.cross_entropy(logits, labels.to(device), reduction="sum")
    # A logit near 70 has two binary places in bf16, whoever computes it.
    tolerance = 0.01 + abs(level) / 1000
    assert relative_error(fast.loss, plain) < tolerance / 5
    assert abs(fast.correct - (logits.argmax(1).cpu() == labels).sum()) <= tolerance * rows
    for grads in zip(
        *(torch.autograd.grad(each, leaves) for each in (fast.loss, plain)), strict=True
    ):
        assert relative_error(*grads) < tolerance


@given(st.lists(st.lists(st.floats(width=16, allow_nan=False), min_size=3, max_size=3), min_size=1))
def test_row_maxima(rows):
    x = torch.tensor(rows).bfloat16()
    assert torch.equal(maxima.row_maxima(x), x.amax(1))
    assert torch.equal(x[range(len(x)), maxima.row_argmax(x)], x.amax(1))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("rows", "outputs"), [(3, 24), (600, 1), (1100, 24)])
def test_linear_by_convolution_and_with_reused_weights(rows, outputs, has_bias):
    torch.manual_seed(0)
    shapes = [(40, rows), (outputs, 40), (outputs,)][: 2 + has_bias]
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    arguments = [leaves[0].T, *leaves[1:], None][:3]
    plain = F.linear(*arguments)
    with torch.autocast("cpu", torch.bfloat16):
        fast = products.linear(*arguments).add_(0)
        with products.reusing_weights():
            reused = [products.linear(*arguments) for _ in range(2)]
        assert relative_error(products.linear(arguments[0], -leaves[1], None), plain) > 1
    upstream = torch.randn_like(plain).abs()
    grads = (torch.autograd.grad(out, leaves, upstream) for out in (fast, plain))
    for pair in (*((out, plain) for out in (fast, *reused)), *zip(*grads, strict=True)):
        assert relative_error(*pair) < 0.01


def test_a_gradient_penalty_passes_through_a_tall_product():
    torch.manual_seed(0)
    x, weight = (torch.randn(rows, 16, requires_grad=True) for rows in (1100, 8))
    grads = []
    for fast in (True, False):
        with torch.autocast("cpu", torch.bfloat16, fast):
            total = products.linear(x, weight, None).square().sum()
        penalty = torch.autograd.grad(total, x, create_graph=True)[0].square().sum()
        grads.append(torch.autograd.grad(penalty, weight)[0])
    assert relative_error(*grads) < 0.02


def test_reused_weights_follow_a_change_and_take_a_strided_bias():
    x, weight, bias = torch.ones(2, 4).bfloat16(), torch.ones(3, 4), torch.arange(6.0)[::2]
    with torch.autocast("cpu", torch.bfloat16), products.reusing_weights():
        assert products.linear(x, weight, bias)[0].tolist() == [4, 6, 8]
        assert products.linear(x, weight.neg_(), bias)[0].tolist() == [-4, -2, 0]


@pytest.mark.parametrize("activation", products.ACTIVATIONS)
def test_activations_fused_into_the_product(activation):
    x, plain = torch.linspace(-5, 5, 64).bfloat16().view(8, 8), products.ACTIVATIONS[activation][0]
    with products.reusing_weights():
        fused = products.linear(x, torch.eye(8, dtype=x.dtype), None, activation)
    # Tight enough to tell the two forms of GELU apart.
    torch.testing.assert_close(fused.float(), plain(x.float()), rtol=0.005, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_dropout_is_unbiased_independent_and_seeded(dtype):
    x = torch.ones(999, 2048, dtype=dtype, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(x, 0.2, True), dropout(x, 0.2, True)
    assert (first.dtype, first.unique().tolist()) == (dtype, [0, 1.25])
    dropped = (first == 0).double()
    assert dropped.mean() == pytest.approx(0.2, abs=0.001)
    for other in (second, first.roll(1, 0), first.roll(1, 1), first.roll(2, 1)):
        assert (dropped * (other == 0)).mean() == pytest.approx(0.04, abs=0.001)
    # Rows and columns scatter, and resemble each other, as independent draws do.
    for lines in (dropped, dropped.T):
        length = lines.shape[1]
        assert lines.sum(1).var() == pytest.approx(length * 0.16, rel=0.15)
        assert lines.corrcoef().triu(1).square().mean() * 2 == pytest.approx(1 / length, rel=0.15)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(dropout(x, 0.2, True), first)


def test_dropout_of_probabilities_needs_no_stored_noise():
    scores, upstream = (torch.randn(2, 9, 50) * 60).requires_grad_(), torch.randn(2, 9, 50)
    results = []
    for is_positive in (False, True):
        torch.manual_seed(0)
        thinned, scale = thin(scores.softmax(-1), 0.3, is_positive)
        results.append((thinned, scale, torch.autograd.grad(thinned, scores, upstream)))
    torch.testing.assert_close(*results, atol=0, rtol=0)


@given(st.floats(1e-9, 0.99))
def test_dropout_has_its_rate_to_within_a_bit_pattern_or_two(rate):
    every_pattern = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uer.kernels.dropout._noise", lambda _: every_pattern)
        dropped = (dropout(torch.ones(2**16), rate, True) == 0).sum()
    assert abs(dropped - rate * 2**16) <= 2


@pytest.mark.parametrize("shape", [(0, 4), (), (3,), (2049, 3)])
def test_dropout_of_odd_shapes(shape):
    assert set(dropout(torch.ones(shape), 0.5, True).flatten().tolist()) <= {0, 2}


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


@pytest.mark.parametrize("style", STYLES)
def test_shared_rows_change_nothing(style, monkeypatch):
    encoder, batch = encoder_and_batch(**style)
    assert folding.folded(batch.layout, batch.layout)
    shared = outputs_and_gradients(encoder, encoder.read(batch))
    monkeypatch.setattr(folding, "WORTH_FOLDING", 0)
    apart = outputs_and_gradients(encoder, encoder.read(batch))
    torch.testing.assert_close(shared, apart, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("compile", [False, True])
def test_recomputed_and_compiled_layers_with_dropout_and_changing_shapes(compile):
    results = []
    for fast in (False, True):
        torch.manual_seed(0)
        encoder = encoder_and_batch()[0].train()
        accelerate(encoder, compile and fast, recompute=fast and not compile)
        results.append([])
        # Batches whose sequences share rows, and batches whose sequences do not.
        kinds = [(30, 27, 19), (60, 9, 8, 7, 20, 31), (50, 41, 39, 33), (66, 20, 18, 25, 3, 9, 14)]
        for number, lengths in enumerate(kinds):
            torch.manual_seed(1)
            stance = torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default")
            with stance, torch._dynamo.error_on_graph_break(True):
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
