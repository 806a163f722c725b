"""Runs torch's LSTM or GRU over padded sequences, [steps, sequences, width]."""

import torch
from torch import Tensor, nn

from uer.kernels.precision import compute_dtype
from uer.kernels.switches import HAS_BFLOAT16_KERNELS


def run_rnn(rnn: nn.RNNBase, steps: Tensor) -> Tensor:
    """The output at every step."""
    dtype = compute_dtype(steps)
    # Autocast would run cuDNN in fp16, whose gradients underflow without loss scaling.
    would_underflow = steps.is_cuda and dtype == torch.bfloat16
    lacks_kernel = steps.is_cpu and not (dtype == torch.bfloat16 and HAS_BFLOAT16_KERNELS)
    if would_underflow or lacks_kernel:
        with torch.autocast(steps.device.type, enabled=False):
            return rnn(steps.to(rnn.get_parameter("weight_ih_l0").dtype))[0]
    return rnn(steps)[0]


def continue_rnn(
    rnn: nn.RNNBase, steps: Tensor, lengths: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Also returns each sequence's state after its own last token, to pass to the next call.

    A state is [sequences, 1, width] for a GRU, and [sequences, 2, width] for an LSTM.
    """
    is_lstm, initial = isinstance(rnn, nn.LSTM), None
    if state is not None:
        parts = tuple(part.contiguous() for part in state.transpose(0, 1).split(1))
        initial = parts if is_lstm else parts[0]
    packed = nn.utils.rnn.pack_padded_sequence(steps.float(), lengths.cpu(), enforce_sorted=False)
    with torch.autocast(steps.device.type, enabled=False):
        output, final = rnn(packed, initial)
    state = (torch.cat(final) if is_lstm else final).transpose(0, 1)
    return nn.utils.rnn.pad_packed_sequence(output)[0], state
