"""One token for each character, or for each whitespace-separated word."""

from collections.abc import Iterable
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from uer.registry import register_tokenizer
from uer.text.library import LibraryTokenizer
from uer.text.vocabulary import (
    LINE_BREAKS,
    VocabularyOptions,
    counted_vocabulary,
    special_ids,
)


class SimpleTokenizer(LibraryTokenizer):
    Options = VocabularyOptions

    @staticmethod
    def units(line: str) -> Iterable[str]:
        raise NotImplementedError

    @staticmethod
    def new_backend(vocabulary: dict[str, int]) -> tokenizers.Tokenizer:
        raise NotImplementedError

    @classmethod
    def build_state(cls, options: VocabularyOptions, sample: Iterable[str]) -> dict[str, Any]:
        def learn(lines: list[str], size: int) -> list[str]:
            return counted_vocabulary((unit for line in lines for unit in cls.units(line)), size)

        pieces = options.pieces(sample, learn)
        backend = cls.new_backend({piece: index for index, piece in enumerate(pieces)})
        return cls.state_of(backend, special_ids(pieces))


@register_tokenizer("char")
class CharTokenizer(SimpleTokenizer):
    @staticmethod
    def units(line: str) -> Iterable[str]:
        return line

    @staticmethod
    def new_backend(vocabulary: dict[str, int]) -> tokenizers.Tokenizer:
        breaks = {spelling: character for character, spelling in LINE_BREAKS.items()}
        vocabulary = {breaks.get(piece, piece): index for piece, index in vocabulary.items()}
        # BPE without merges gives single characters and still knows the words they are in.
        backend = tokenizers.Tokenizer(models.BPE(vocabulary, [], unk_token="[UNK]"))
        backend.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
        backend.decoder = decoders.Fuse()
        return backend


@register_tokenizer("space")
class SpaceTokenizer(SimpleTokenizer):
    @staticmethod
    def units(line: str) -> Iterable[str]:
        return line.split()

    @staticmethod
    def new_backend(vocabulary: dict[str, int]) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return backend
