"""Byte-level BPE, as in GPT-2 and RoBERTa. It has no unknown text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from uer.errors import UerError
from uer.registry import register_tokenizer
from uer.settings import option
from uer.text.base import SPECIAL_TOKENS
from uer.text.files import read_lines
from uer.text.library import LibraryTokenizer
from uer.text.tokenizers.huggingface import find_special
from uer.text.vocabulary import VocabularyOptions, default_size


@dataclass
class BpeOptions(VocabularyOptions):
    merges_path: str | None = option(None, "the BPE merges that go with --vocab_path", names="file")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.vocab_path) != bool(self.merges_path):
            raise UerError("The bpe tokenizer takes --vocab_path and --merges_path together.")


@register_tokenizer("bpe")
class BpeTokenizer(LibraryTokenizer):
    Options = BpeOptions

    @classmethod
    def build_state(cls, options: BpeOptions, sample: Iterable[str]) -> dict[str, Any]:
        backend = tokenizers.Tokenizer(_read(options) if options.vocab_path else models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        if not options.vocab_path:
            lines = list(sample)
            alphabet = pre_tokenizers.ByteLevel.alphabet()
            size = options.vocab_size or default_size(lines)
            if size < (smallest := len(alphabet) + len(SPECIAL_TOKENS)):
                raise UerError(f"Byte-level BPE needs a --vocab_size of at least {smallest}.")
            trainer = trainers.BpeTrainer(
                vocab_size=size,
                min_frequency=2,
                special_tokens=list(SPECIAL_TOKENS.values()),
                initial_alphabet=alphabet,
                show_progress=False,
            )
            backend.train_from_iterator(lines, trainer)
        return cls.state_of(backend, find_special(backend, str(options.vocab_path)))


def _read(options: BpeOptions) -> models.BPE:
    vocabulary, merges = str(options.vocab_path), str(options.merges_path)
    try:
        if vocabulary.endswith(".json"):
            return models.BPE.from_file(vocabulary, merges)
        pairs = (line.split() for line in read_lines(merges) if not line.startswith("#version"))
        ids = {piece: index for index, piece in enumerate(read_lines(vocabulary))}
        return models.BPE(ids, [(first, second) for first, second in filter(None, pairs)])
    except Exception as error:  # The library raises nothing more specific.
        raise UerError(f"{vocabulary} and {merges} are not a BPE model: {error}") from None
