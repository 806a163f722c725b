"""LSTM and GRU encoders."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from uer.data.batch import Batch, Visibility
from uer.errors import UerError
from uer.nn.cache import Cache
from uer.nn.encoder import Encoder, last
from uer.nn.options import EncoderOptions
from uer.nn.recurrence import RecurrentLayer
from uer.registry import register_encoder
from uer.settings import option


@dataclass
class BiLstmOptions(EncoderOptions):
    hidden_size: int = option(512, "the width of the hidden states", minimum=2, maximum=2**17)
    layers_num: int = option(2, "the number of layers", minimum=1, maximum=2**10)


@dataclass
class RecurrentOptions(BiLstmOptions):
    bidirectional: bool = option(False, "read both ways, and mix the directions after each layer")


@register_encoder("lstm")
class LstmEncoder(Encoder):
    Options: ClassVar[type] = RecurrentOptions
    cell: ClassVar[type[nn.LSTM | nn.GRU]] = nn.LSTM

    def __init__(self, options: BiLstmOptions, vocab_size: int) -> None:
        super().__init__(options, vocab_size)
        directions = (False,) if self.visibility == "causal" else (False, True)
        width, odd = divmod(options.hidden_size, len(directions))
        if odd:
            raise UerError("An encoder that reads both ways needs an even --hidden_size.")
        later_input = width if self.visibility == "split" else options.hidden_size
        inputs = [options.hidden_size] + [later_input] * (options.layers_num - 1)
        self.layers = nn.ModuleList(
            nn.ModuleList(
                RecurrentLayer(self.cell, (size, width), options.dropout, backward)
                for backward in directions
            )
            for size in inputs
        )

    @classmethod
    def visibility_of(cls, options: RecurrentOptions) -> Visibility:
        return "full" if options.bidirectional else "causal"

    def layer_states(self, batch: Batch, cache: Cache | None = None) -> Iterator[Tensor]:
        inputs = [self.embedding(batch)] * 2
        for index, directions in enumerate(self.layers):
            outputs = [
                layer(x, batch.layout, cache, f"state.{index}")
                for layer, x in zip(directions.children(), inputs, strict=False)
            ]
            joined = torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
            inputs = outputs if self.visibility == "split" else [joined] * 2
            yield joined

    def extend(self, batch: Batch, cache: Cache) -> Tensor:
        return last(self.layer_states(batch, cache))


@register_encoder("gru")
class GruEncoder(LstmEncoder):
    cell = nn.GRU


@register_encoder("bilstm")
class BiLstmEncoder(LstmEncoder):
    """ELMo's two stacks, which never meet: half of a state looks back, and half ahead."""

    Options = BiLstmOptions

    @classmethod
    def visibility_of(cls, options: BiLstmOptions) -> Visibility:
        return "split"
