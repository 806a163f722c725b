"""From ids to the first hidden states."""

from torch import Tensor, nn

from uer.data.batch import Batch
from uer.kernels.embedding import lookup
from uer.kernels.precision import residual_dtype
from uer.nn.basics import INIT_STD, Dropout, Linear, build_norm
from uer.nn.options import TransformerOptions


class Table(nn.Embedding):
    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=INIT_STD)

    def forward(self, ids: Tensor) -> Tensor:
        return lookup(ids, self.weight)


class Embedding(nn.Module):
    """Word, position and segment vectors, summed, normalised and brought to the hidden width."""

    def __init__(self, options: TransformerOptions, vocab_size: int) -> None:
        super().__init__()
        width, positions = options.embedding_width, options.position_limit
        self.indexed_by = {"word.weight": "tokens", "position.weight": "positions"}
        self.dropout = Dropout(options.dropout)
        self.word = Table(vocab_size, width)
        self.scale = width**0.5 if options.scale_embedding else None
        self.position = Table(positions, width) if positions else None
        self.segment = Table(options.segments_num, width) if options.segments_num else None
        skips_norm = options.remove_embedding_layernorm
        self.norm = nn.Identity() if skips_norm else build_norm(width, options)
        same = width == options.hidden_size
        self.projection = nn.Identity() if same else Linear(width, options.hidden_size)

    def forward(self, batch: Batch) -> Tensor:
        x = self.word(batch.tokens)
        if self.scale:
            x = x * self.scale
        if self.position is not None:
            x = x + self.position(batch.layout.positions)
        if self.segment is not None:
            x = x + self.segment(batch.segments.clamp(max=self.segment.num_embeddings - 1))
        dtype = residual_dtype(x)
        return self.projection(self.dropout(self.norm(x).to(dtype))).to(dtype)
