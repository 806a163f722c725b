"""The transformer encoder, under the names `transformer`, `bert` and `gpt`."""

from collections.abc import Iterable
from typing import ClassVar

from torch import Tensor

from uer.data.batch import Batch, Selection, Visibility
from uer.errors import UerError
from uer.nn.cache import Cache
from uer.nn.encoder import Encoder, last
from uer.nn.options import TransformerOptions
from uer.nn.transformer import TransformerStack
from uer.registry import register_encoder

VISIBILITY_OF_MASK: dict[str, Visibility] = {
    "fully_visible": "full",
    "causal": "causal",
    "causal_with_prefix": "prefix",
}


@register_encoder("transformer")
class TransformerEncoder(Encoder):
    Options = TransformerOptions
    attends = True
    masks: ClassVar[tuple[str, ...]] = tuple(VISIBILITY_OF_MASK)
    """The masks that go with the encoder's name; the first is its default."""

    def __init__(self, options: TransformerOptions, vocab_size: int) -> None:
        super().__init__(options, vocab_size)
        self.stack = TransformerStack(options, self.visibility, is_decoder=False)

    @classmethod
    def visibility_of(cls, options: TransformerOptions) -> Visibility:
        mask = options.mask or cls.masks[0]
        if mask not in cls.masks:
            raise UerError(f"--mask {mask} contradicts the encoder. Use --encoder transformer.")
        return VISIBILITY_OF_MASK[mask]

    def layer_states(self, batch: Batch) -> Iterable[Tensor]:
        return self.stack(self.embedding(batch), batch)

    def selected_states(self, batch: Batch, only: Selection) -> Tensor:
        return last(self.stack(self.embedding(batch), batch, only=only))

    def extend(self, batch: Batch, cache: Cache) -> Tensor:
        return last(self.stack(self.embedding(batch), batch, cache=cache))


@register_encoder("bert")
class BertEncoder(TransformerEncoder):
    masks = ("fully_visible",)


@register_encoder("gpt")
class GptEncoder(TransformerEncoder):
    masks = ("causal", "causal_with_prefix")
