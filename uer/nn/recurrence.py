"""One recurrent layer over flat tokens."""

import torch
from torch import Tensor, nn

from uer.data.batch import Layout
from uer.kernels.dropout import dropout
from uer.kernels.products import compute_dtype
from uer.nn.basics import Layer
from uer.nn.cache import Cache


class RecurrentLayer(Layer):
    """Padding follows each sequence, in either direction, so no real state has read any."""

    compilable = False

    def __init__(
        self,
        cell: type[nn.LSTM | nn.GRU],
        widths: tuple[int, int],
        rate: float,
        backward: bool = False,
    ) -> None:
        super().__init__()
        self.rnn = cell(*widths)
        self.rate, self.backward = rate, backward
        if cell is nn.LSTM:  # With the forget gate open at first, gradients reach further back.
            nn.init.ones_(self.rnn.get_parameter("bias_hh_l0")[widths[1] : 2 * widths[1]])

    def forward(
        self, x: Tensor, layout: Layout, cache: Cache | None = None, name: str = ""
    ) -> Tensor:
        sources, columns = layout.sources, layout.slots % layout.sources.shape[1]
        if self.backward:
            mirror = layout.offsets[1:][layout.rows] - 1 - columns
            sources, columns = mirror[sources], columns[mirror]
        steps = x.index_select(0, sources.T.flatten()).unflatten(0, sources.T.shape)
        if cache is not None:
            states = self._continue(steps, layout, cache, name)
        elif steps.is_cuda and compute_dtype(steps) == torch.bfloat16:
            # Autocast would run cuDNN in fp16, whose gradients underflow without loss scaling.
            with torch.autocast("cuda", enabled=False):
                states = self.rnn(steps.float())[0]
        else:
            states = self.rnn(steps)[0]
        flat = states.flatten(0, 1).index_select(0, columns * len(sources) + layout.rows)
        return dropout(flat.to(compute_dtype(flat)), self.rate, self.training)

    def _continue(self, steps: Tensor, layout: Layout, cache: Cache, name: str) -> Tensor:
        is_lstm = isinstance(self.rnn, nn.LSTM)
        state = None
        if name in cache:
            parts = tuple(part.contiguous() for part in cache[name].transpose(0, 1).split(1))
            state = parts if is_lstm else parts[0]
        # Packing gives each sequence's state at its own last token.
        lengths = layout.lengths.cpu()
        packed = nn.utils.rnn.pack_padded_sequence(steps.float(), lengths, enforce_sorted=False)
        with torch.autocast(steps.device.type, enabled=False):
            output, final = self.rnn(packed, state)
        cache[name] = (torch.cat(final) if is_lstm else final).transpose(0, 1)
        return nn.utils.rnn.pad_packed_sequence(output)[0]
