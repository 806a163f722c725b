"""The bases for a Loss that can also generate text."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from uer.data.batch import Batch, Layout, collate
from uer.data.example import Example
from uer.data.ranges import derive_seed
from uer.data.schema import Schema
from uer.kernels.linear import reusing_weights
from uer.model.predictor import Predictor
from uer.model.target import Loss, Terms
from uer.nn.cache import Cache
from uer.nn.decoders import build_decoder
from uer.nn.encoder import Encoder
from uer.nn.heads import VocabularyHead
from uer.nn.search import Beam, GenerationOptions, next_tokens
from uer.nn.transformer import Memory


class GenerativeLoss(Loss):
    """What `uer generate` needs. A prompt is `[CLS] text [SEP]`, less a start the model lacks."""

    head: VocabularyHead

    def prefix_length(self, prompt: Example) -> int:
        """How many positions come before the first written token."""
        raise NotImplementedError

    def prefix_of(self, prompt: Example) -> list[int]:
        """The tokens at those positions."""
        return prompt.tokens[: self.prefix_length(prompt)].tolist()

    def first_states(self, encoder: Encoder, prompts: list[Example], cache: Cache) -> Tensor:
        """For each prompt, the state from which `head` predicts its first token."""
        raise NotImplementedError

    def next_states(self, encoder: Encoder, written: Batch, cache: Cache) -> Tensor:
        """The same, after one more token for each sequence."""
        raise NotImplementedError

    @reusing_weights()
    def generate_ids(
        self,
        encoder: Encoder,
        prompts: list[Example],
        options: GenerationOptions,
        numbers: Iterable[int] = (),
    ) -> list[list[int]]:
        """Each prompt's new ids. Its number seeds its sample, so batching changes nothing."""
        decoding = self.schema.target_tokenizer.decoding
        limit = encoder.style.position_limit or np.inf
        starts = np.array([self.prefix_length(prompt) for prompt in prompts])
        max_lengths = np.minimum(options.max_new_tokens, limit - starts + 1).astype(int)
        beams = [
            Beam(self.prefix_of(prompt), decoding.ends, decoding.forced(length), length, options)
            for prompt, length in zip(prompts, max_lengths.tolist(), strict=True)
        ]
        rngs = [np.random.default_rng(derive_seed(options.seed, number)) for number in numbers]
        cache = Cache()
        states = self.first_states(encoder, prompts, cache)
        # Each row of the cache is one live hypothesis, and a prompt's rows are adjacent.
        prompt_of_row = np.arange(len(prompts))
        for step in range(max_lengths.max()):
            draws = (rngs[prompt].random() for prompt in prompt_of_row)
            live = np.unique(prompt_of_row, return_index=True, return_counts=True)
            constraints = [each for prompt in live[0] for each in beams[prompt].constraints()]
            logits = self.head(states)
            choices = next_tokens(logits, options, draws, constraints, len(decoding.ends))
            parents, chosen = [], []
            for prompt, first_row, count in zip(*live, strict=True):
                for parent, token in beams[prompt].advance(choices[first_row : first_row + count]):
                    parents.append(first_row + parent)
                    chosen.append(token)
            if not parents:
                break
            if parents != list(range(len(prompt_of_row))):
                cache.select(torch.tensor(parents, device=states.device))
                prompt_of_row = prompt_of_row[parents]
            tokens = torch.tensor(chosen)
            layout = Layout.of(np.ones(len(tokens), int), starts[prompt_of_row] + step)
            batch = Batch(tokens, torch.zeros_like(tokens), layout).to(states.device)
            states = self.next_states(encoder, batch, cache)
        # A start marker is no part of the text, and some models write it several times.
        return [[token for token in beam.best if token not in decoding.start[1:]] for beam in beams]

    def text_of(self, prompt: Example, ids: list[int]) -> str:
        tokenizer, prefix = self.schema.target_tokenizer, self.prefix_of(prompt)
        has_start = bool(tokenizer.template.start) or prefix == [tokenizer.id("cls")]
        return tokenizer.decode(prefix[has_start:] + ids, exact=True)

    def generate(
        self, prompts: Iterable[Example], predictor: Predictor, options: GenerationOptions
    ) -> Iterator[str]:
        """Each prompt's text. That of a language model starts with the prompt itself."""

        def compute(prompts: list[Example], numbers: list[int]) -> Iterator[str]:
            generated = self.generate_ids(predictor.encoder, prompts, options, numbers)
            for prompt, ids in zip(prompts, generated, strict=True):
                yield self.text_of(prompt, ids)

        return predictor.in_batches(prompts, compute)


class DecoderLoss(GenerativeLoss):
    """Scores what `DataLoader.predict_text` asks for. Its options must include DecoderOptions."""

    term: ClassVar[str]
    head_form, input_columns = "seq2seq_lm", ("text",)
    shared_by_tasks = ("decoder", "head")

    def __init__(self, encoder: Encoder, schema: Schema, options: Any) -> None:
        super().__init__(encoder, schema, options)
        own = schema.own_target_tokenizer
        self.decoder = build_decoder(encoder, options, len(own) if own else None)
        self.head = VocabularyHead(self.decoder, bias=options.has_decoder_bias)

    def forward(self, hidden: dict[str, Tensor], batch: Batch) -> Terms:
        states = self.decoder(batch.decoder, Memory(hidden[self.term], batch.layout))
        return {self.term: self.head.score(states, batch.labels[self.term])}

    def longest_output(self, predictor: Predictor) -> int:
        return predictor.trained_length

    def predict(self, inputs: Iterable[Any], predictor: Predictor) -> Iterator[dict[str, Any]]:
        options = GenerationOptions(self.longest_output(predictor), predictor.beam_size)
        texts = self.generate(predictor.frame(inputs), predictor, options)
        return ({"label": text} for text in texts)

    def prefix_length(self, prompt: Example) -> int:
        return 1

    def prefix_of(self, prompt: Example) -> list[int]:
        return [self.schema.target_tokenizer.decoding.start[0]]

    def text_of(self, prompt: Example, ids: list[int]) -> str:
        return self.schema.target_tokenizer.decode(ids)

    def first_states(self, encoder: Encoder, prompts: list[Example], cache: Cache) -> Tensor:
        start = np.array(self.prefix_of(prompts[0]))
        examples = [
            Example(prompt.tokens, prompt.segments, decoder_tokens=start) for prompt in prompts
        ]
        batch = collate(examples).to(self.head.weight.device)
        return self.decoder(batch.decoder, Memory(encoder(batch), batch.layout), cache)

    def next_states(self, encoder: Encoder, written: Batch, cache: Cache) -> Tensor:
        return self.decoder(written, None, cache)
