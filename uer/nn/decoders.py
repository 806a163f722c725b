"""Decoders: causal networks that also read an encoder's states."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from uer.data.batch import Batch
from uer.nn.attention import Attention
from uer.nn.basics import Dropout, build_norm
from uer.nn.cache import Cache
from uer.nn.embedding import Embedding
from uer.nn.encoder import Encoder, last
from uer.nn.options import TransformerOptions
from uer.nn.recurrence import RecurrentLayer
from uer.nn.transformer import Memory, TransformerStack, cross_attention_inputs
from uer.settings import option


@dataclass
class DecoderOptions:
    decoder: Literal["transformer", "lstm"] = option("transformer", "the kind of decoder")
    decoder_layers_num: int | None = option(
        None,
        "by default as many as the encoder has, or at most two for an LSTM",
        minimum=1,
        maximum=2**10,
    )
    decoder_heads_num: int | None = option(None, "by default --heads_num", minimum=1, maximum=2**10)
    decoder_feedforward_size: int | None = option(
        None, "by default --feedforward_size", minimum=1, maximum=2**20
    )
    has_decoder_bias: bool = option(True, "give the decoder's output layer a bias")


class Decoder(nn.Module):
    def __init__(self, style: TransformerOptions, vocab_size: int) -> None:
        super().__init__()
        self.style = style
        self.embedding = Embedding(style, vocab_size)

    def forward(self, batch: Batch, memory: Memory | None, cache: Cache | None = None) -> Tensor:
        """The state of each token. With a cache, only the first call needs the memory."""
        raise NotImplementedError


class TransformerDecoder(Decoder):
    def __init__(self, style: TransformerOptions, vocab_size: int) -> None:
        super().__init__(style, vocab_size)
        self.stack = TransformerStack(style, "causal", is_decoder=True)

    def forward(self, batch: Batch, memory: Memory | None, cache: Cache | None = None) -> Tensor:
        return last(self.stack(self.embedding(batch), batch, memory=memory, cache=cache))


class LstmDecoder(Decoder):
    """LSTM layers, with attention to the encoder after the first."""

    def __init__(self, style: TransformerOptions, vocab_size: int) -> None:
        super().__init__(style, vocab_size)
        width = style.hidden_size
        self.layers = nn.ModuleList(
            RecurrentLayer(nn.LSTM, (width, width), style.dropout) for _ in range(style.layers_num)
        )
        self.norms = nn.ModuleList(build_norm(width, style) for _ in self.layers)
        self.cross_attention = Attention(style)
        self.cross_attention_norm = build_norm(width, style)
        self.dropout = Dropout(style.dropout)

    def forward(self, batch: Batch, memory: Memory | None, cache: Cache | None = None) -> Tensor:
        x = self.embedding(batch)
        cross = cross_attention_inputs(x, batch.layout, memory, self.style, cache)
        for index, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            x = norm(x + layer(x, batch.layout, cache, f"state.{index}"))
            if index == 0:
                x = self.cross_attention_norm(x + self.dropout(self.cross_attention(x, *cross)))
        return x


def decoder_style(encoder: TransformerOptions, options: DecoderOptions) -> TransformerOptions:
    is_lstm = options.decoder == "lstm"
    layers = min(encoder.layers_num, 2) if is_lstm else encoder.layers_num
    style = dataclasses.replace(
        encoder,
        layers_num=options.decoder_layers_num or layers,
        heads_num=options.decoder_heads_num or encoder.heads,
        feedforward_size=options.decoder_feedforward_size or encoder.feedforward_width,
        segments_num=0,
    )
    if is_lstm:
        style.position_embedding = "rotary"  # No table of positions: recurrence knows the order.
    return style


def build_decoder(
    encoder: Encoder, options: DecoderOptions, vocab_size: int | None = None
) -> Decoder:
    """A decoder in the encoder's style. Without a `vocab_size`, it shares the word embeddings."""
    words = encoder.embedding.word
    decoder = (LstmDecoder if options.decoder == "lstm" else TransformerDecoder)(
        decoder_style(encoder.style, options), vocab_size or words.num_embeddings
    )
    if vocab_size is None:
        decoder.embedding.word = words
    else:
        decoder.embedding.indexed_by["word.weight"] = "target tokens"
    return decoder
