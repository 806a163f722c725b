"""The gated convolutional language model of Dauphin et al. (2017), with normalised blocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uer.data.batch import Batch, Layout, Visibility
from uer.kernels.shapes import with_few_shapes
from uer.nn.basics import Dropout, Layer, Linear, build_norm
from uer.nn.cache import Cache
from uer.nn.encoder import Encoder, last
from uer.nn.options import EncoderOptions
from uer.registry import register_encoder
from uer.settings import option


@dataclass
class GatedCnnOptions(EncoderOptions):
    hidden_size: int = option(512, "the width of the hidden states", minimum=2, maximum=2**17)
    layers_num: int = option(8, "the number of layers", minimum=1, maximum=2**10)
    kernel_size: int = option(3, "how many tokens a convolution reads", minimum=1, maximum=2**10)
    block_size: int = option(2, "layers within each residual connection", minimum=1, maximum=2**10)


class GatedConvolution(Layer):
    """A causal convolution as one matrix product over each token and those before it."""

    takes_half_weights = True

    def __init__(self, options: GatedCnnOptions) -> None:
        super().__init__()
        self.kernel_size, self.dropout = options.kernel_size, Dropout(options.dropout)
        self.filters = Linear(options.kernel_size * options.hidden_size, 2 * options.hidden_size)
        nn.init.kaiming_normal_(self.filters.weight)

    def forward(self, x: Tensor, layout: Layout, cache: Cache | None, name: str) -> Tensor:
        positions, lags = layout.positions, range(self.kernel_size - 1, 0, -1)
        if cache is None:
            earlier = [x.roll(lag, 0) for lag in lags]
        else:
            history = cache.record(name, x, layout)
            earlier = [history[layout.rows, (positions - lag).clamp(min=0)] for lag in lags]
        # What lies before a sequence's start belongs to its neighbour, and counts as zero.
        taps = [
            e * (positions >= lag).to(x.dtype)[:, None]
            for e, lag in zip(earlier, lags, strict=True)
        ]
        return self.dropout(F.glu(self.filters(torch.cat([*taps, x], 1))))


@register_encoder("gatedcnn")
class GatedCnnEncoder(Encoder):
    Options = GatedCnnOptions

    def __init__(self, options: GatedCnnOptions, vocab_size: int) -> None:
        super().__init__(options, vocab_size)
        self.layers = nn.ModuleList(GatedConvolution(options) for _ in range(options.layers_num))
        blocks = range(0, options.layers_num, options.block_size)
        self.norms = nn.ModuleList(build_norm(options.hidden_size, self.style) for _ in blocks)

    @classmethod
    def visibility_of(cls, options: GatedCnnOptions) -> Visibility:
        return "causal"

    def layer_states(self, batch: Batch) -> Iterator[Tensor]:
        return self._run_layers(self.embedding(batch), batch, cache=None)

    def extend(self, batch: Batch, cache: Cache) -> Tensor:
        return last(self._run_layers(self.embedding(batch), batch, cache=cache))

    @with_few_shapes
    def _run_layers(self, x: Tensor, batch: Batch, *, cache: Cache | None) -> Iterator[Tensor]:
        residual = x
        for index, layer in enumerate(self.layers):
            x = layer(x, batch.layout, cache, f"input.{index}")
            block, place = divmod(index, self.options.block_size)
            if place == self.options.block_size - 1 or index == len(self.layers) - 1:
                x = residual = self.norms[block](x + residual)
            yield x
