"""One recurrent layer over flat tokens."""

from torch import Tensor, nn

from uer.data.batch import Layout
from uer.kernels.precision import compute_dtype
from uer.kernels.recurrence import continue_rnn, run_rnn
from uer.nn.basics import Dropout, Layer
from uer.nn.cache import Cache


class RecurrentLayer(Layer):
    """Reads forward or backward. Either way padding comes last, so no token's state reads it."""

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
        self.dropout, self.backward = Dropout(rate), backward
        if cell is nn.LSTM:  # With the forget gate open at first, gradients reach further back.
            nn.init.ones_(self.rnn.get_parameter("bias_hh_l0")[widths[1] : 2 * widths[1]])

    def forward(
        self, x: Tensor, layout: Layout, cache: Cache | None = None, name: str = ""
    ) -> Tensor:
        sources, columns = layout.sources, layout.slots % layout.sources.shape[1]
        if self.backward:
            # Each token's counterpart in its reversed sequence.
            mirror = layout.offsets[1:][layout.rows] - 1 - columns
            sources, columns = mirror[sources], columns[mirror]
        steps = x.index_select(0, sources.T.flatten()).unflatten(0, sources.T.shape)
        if cache is None:
            states = run_rnn(self.rnn, steps)
        else:
            states, cache[name] = continue_rnn(self.rnn, steps, layout.lengths, cache.get(name))
        flat = states.flatten(0, 1).index_select(0, columns * len(sources) + layout.rows)
        return self.dropout(flat.to(compute_dtype(flat)))
