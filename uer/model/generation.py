"""The bases for a Loss that can also write text."""

from typing import Any, ClassVar

from torch import Tensor

from uer.data.batch import Batch, collate
from uer.data.example import Example
from uer.data.schema import Schema
from uer.model.target import Loss, Terms
from uer.nn.cache import Cache
from uer.nn.decoders import build_decoder
from uer.nn.encoder import Encoder
from uer.nn.heads import VocabularyHead
from uer.nn.transformer import Memory


class GenerativeLoss(Loss):
    """What `uer generate` needs. Prompts come framed as `[CLS] text [SEP]`."""

    head: VocabularyHead

    def prefix_length(self, prompt: Example) -> int:
        """How many positions come before the first written token."""
        raise NotImplementedError

    def first_states(self, encoder: Encoder, prompts: list[Example], cache: Cache) -> Tensor:
        """For each prompt, the state from which `head` predicts its first token."""
        raise NotImplementedError

    def next_states(self, encoder: Encoder, written: Batch, cache: Cache) -> Tensor:
        """The same, after one more token for each sequence."""
        raise NotImplementedError


class DecoderLoss(GenerativeLoss):
    """Scores what `DataLoader.predict_text` asks for. Its options must include DecoderOptions."""

    term: ClassVar[str]

    def __init__(self, encoder: Encoder, schema: Schema, options: Any) -> None:
        super().__init__(encoder, schema, options)
        own = schema.own_target_tokenizer
        self.decoder = build_decoder(encoder, options, len(own) if own else None)
        self.head = VocabularyHead(self.decoder)

    def forward(self, hidden: dict[str, Tensor], batch: Batch) -> Terms:
        states = self.decoder(batch.decoder, Memory(hidden[self.term], batch.layout))
        return {self.term: self.head.score(states, batch.labels[self.term])}

    def prefix_length(self, prompt: Example) -> int:
        return 1

    def first_states(self, encoder: Encoder, prompts: list[Example], cache: Cache) -> Tensor:
        start = Example.framed(self.schema.target_tokenizer).tokens
        examples = [
            Example(prompt.tokens, prompt.segments, decoder_tokens=start) for prompt in prompts
        ]
        batch = collate(examples).to(self.head.weight.device)
        return self.decoder(batch.decoder, Memory(encoder(batch), batch.layout), cache)

    def next_states(self, encoder: Encoder, written: Batch, cache: Cache) -> Tensor:
        return self.decoder(written, None, cache)
