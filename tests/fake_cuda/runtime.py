"""The Python side of the fake GPU: `torch.cuda`, and the operators that only CUDA has."""

import contextlib
import itertools
import math
import warnings

import torch

OPERATORS = torch.library.Library("aten", "IMPL")


def nothing(*_, **__):
    return None


def install():
    # Inductor would write Triton. This backend traces the same graphs, and runs their operators.
    torch.compiler.set_stance(force_backend="aot_eager")
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda *_: "Fake GPU",
        get_device_capability=lambda *_: (9, 0),
        get_arch_list=lambda: ["sm_90"],
        is_bf16_supported=lambda *_, **__: True,
        is_current_stream_capturing=lambda: False,
        default_generators=(torch.default_generator,),
        get_rng_state=lambda *_: torch.get_rng_state(),
        set_rng_state=lambda state, *_: torch.set_rng_state(state),
        max_memory_allocated=lambda *_: 0,
        Stream=type("Stream", (), {"__init__": nothing, "synchronize": nothing}),
        stream=lambda _: contextlib.nullcontext(),
        device=contextlib.nullcontext,
        **dict.fromkeys(
            ("_lazy_init", "set_device", "synchronize", "default_stream", "reset_peak_memory_stats"),
            nothing,
        ),
    )
    torch.Tensor.record_stream = nothing
    OPERATORS.impl("_flash_attention_forward", flash_forward, "CUDA")
    OPERATORS.impl("_flash_attention_backward", flash_backward, "CUDA")
    with warnings.catch_warnings(action="ignore"):  # That it overrides torch's own.
        OPERATORS.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradCUDA")
        OPERATORS.impl("_thnn_fused_gru_cell", gru_cell, "AutogradCUDA")


def flash_forward(
    q, k, v, q_offsets, k_offsets, q_most, k_most, rate, causal, debug, *, scale=None,
    window_size_left=None, window_size_right=None, **unused,
):  # fmt: skip
    assert q.dtype == k.dtype == v.dtype != torch.float32 and q.shape[2] % 8 == 0
    assert all(x.is_cuda and x.stride(-1) == 1 for x in (q, k, v, q_offsets, k_offsets))
    assert q_offsets.dtype == k_offsets.dtype == torch.int32 and not any(unused.values())
    assert q_most >= q_offsets.diff().max() and k_most >= k_offsets.diff().max()
    seed = torch.randint(2**62, (2,))
    output = torch.empty_like(q)
    windows = window_size_left, 0 if causal else window_size_right
    for rows, keys, weights, kept in sequences(q, k, q_offsets, k_offsets, rate, seed, scale, windows):
        output[rows] = ((weights * kept) @ by_head(v[keys], q)).transpose(0, 1)
    totals = q.new_empty(q.shape[1], len(q), dtype=torch.float32)
    state = seed.view(torch.uint64).cuda()
    return output, totals, state, state.new_empty(()), q.new_empty(0)


def flash_backward(
    grad, q, k, v, output, totals, q_offsets, k_offsets, q_most, k_most, rate, causal, state, _, *,
    scale=None, window_size_left=None, window_size_right=None,
):  # fmt: skip
    """Like the real one, it writes no row that lies outside every sequence."""
    dq, dk, dv = map(torch.empty_like, (q, k, v))
    seed, scale = state.cpu().view(torch.int64), scale or q.shape[2] ** -0.5
    windows = window_size_left, 0 if causal else window_size_right

    def by_key_head(x):
        return x.unflatten(0, (k.shape[1], -1)).sum(1).transpose(0, 1)

    for rows, keys, weights, kept in sequences(q, k, q_offsets, k_offsets, rate, seed, scale, windows):
        upstream = by_head(grad[rows], q)
        of_weights = upstream @ by_head(v[keys], q).mT * kept
        row_sums = (upstream * by_head(output[rows], q)).sum(2, keepdim=True)
        of_scores = weights * (of_weights - row_sums) * scale
        dq[rows] = (of_scores @ by_head(k[keys], q)).transpose(0, 1)
        dk[keys] = by_key_head(of_scores.mT @ by_head(q[rows], q))
        dv[keys] = by_key_head((weights * kept).mT @ upstream)
    return dq, dk, dv


def by_head(x, q):
    """[query heads, tokens, head size] in fp32. Neighbouring query heads share a key head."""
    return x.float().transpose(0, 1).repeat_interleave(q.shape[1] // x.shape[1], 0)


def sequences(q, k, q_offsets, k_offsets, rate, seed, scale, windows):
    """Each one's queries, keys, attention weights and dropout factors."""
    generator = torch.Generator().manual_seed(int(seed[0]))
    left, right = (math.inf if each is None or each < 0 else each for each in windows)
    spans = (itertools.pairwise(offsets.tolist()) for offsets in (q_offsets, k_offsets))
    for rows, keys in ((slice(*a), slice(*b)) for a, b in zip(*spans, strict=True)):
        scores = by_head(q[rows], q) @ by_head(k[keys], q).mT * (scale or q.shape[2] ** -0.5)
        # The last query is aligned with the last key.
        ahead = torch.arange(-scores.shape[2], 0) - torch.arange(-scores.shape[1], 0)[:, None]
        hidden = ((ahead < -left) | (ahead > right)).cuda()
        kept = (torch.rand(scores.shape, generator=generator) >= rate) / (1 - rate)
        yield rows, keys, scores.masked_fill(hidden, -math.inf).softmax(2), kept.cuda()


def lstm_cell(from_input, from_state, cell, input_bias, state_bias):
    enter, forget, new, leave = (from_input + from_state + input_bias + state_bias).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell


def gru_cell(from_input, from_state, state, input_bias, state_bias):
    x, h = (from_input + input_bias).chunk(3, 1), (from_state + state_bias).chunk(3, 1)
    new = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
    return new + (x[1] + h[1]).sigmoid() * (state - new), state
