"""BERT's WordPiece."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from uer.registry import register_tokenizer
from uer.settings import option
from uer.text.base import SPECIAL_TOKENS
from uer.text.library import LibraryTokenizer
from uer.text.vocabulary import (
    VocabularyOptions,
    default_size,
    most_common,
    read_vocabulary,
    special_ids,
)


@dataclass
class WordPieceOptions(VocabularyOptions):
    do_lower_case: bool | None = option(
        None, "fold case; by default yes, unless the vocabulary file has capitals"
    )
    strip_accents: bool | None = option(
        None, "remove combining marks; by default only if the vocabulary file was made that way"
    )
    split_digits: bool = option(False, "make each ASCII digit a word of its own")
    space_token: bool = option(False, "make each space a token, so that tokens align with the text")


@register_tokenizer("bert")
class WordPieceTokenizer(LibraryTokenizer):
    Options = WordPieceOptions

    @classmethod
    def build_state(cls, options: WordPieceOptions, sample: Iterable[str]) -> dict[str, Any]:
        lower, strip = options.do_lower_case, options.strip_accents
        cuts = {"split_digits": options.split_digits, "space_token": options.space_token}
        if options.vocab_path:
            pieces = read_vocabulary(options.vocab_path)
            words = "".join(p for p in pieces if not re.fullmatch(r"\[.+\]|<.+>", p))
            lower = words == words.lower() if lower is None else lower
            strip = lower and _survives_stripping(words) if strip is None else strip
        else:
            lower, strip = lower is not False, bool(strip)
            lines = list(sample)
            size = (options.vocab_size or default_size(lines)) - options.space_token
            pieces = _learn(lines, size, _backend([], lower, strip, options.split_digits))
        if options.space_token and " " not in pieces:
            pieces.append(" ")
        state = cls.state_of(_backend(pieces, lower, strip, **cuts), special_ids(pieces))
        return state | {"options": {"do_lower_case": lower, "strip_accents": strip} | cuts}


def _survives_stripping(text: str) -> bool:
    """Stripping accents also takes letters apart, such as Korean's syllables."""
    return all(
        unicodedata.is_normalized("NFD", letter) and unicodedata.category(letter) != "Mn"
        for letter in set(text)
    )


def _backend(
    pieces: Sequence[str], lower: bool, strip: bool, split_digits: bool, space_token: bool = False
) -> tokenizers.Tokenizer:
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lower, strip_accents=strip)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    if split_digits or space_token:
        alone = r"[ \p{Han}" + "0-9" * split_digits + "]"
        cuts = [
            pre_tokenizers.Split(tokenizers.Regex(alone), "isolated"),
            pre_tokenizers.Punctuation(),
        ]
        dropping = [] if space_token else [pre_tokenizers.WhitespaceSplit()]
        backend.pre_tokenizer = pre_tokenizers.Sequence(cuts + dropping)
    if space_token:
        backend.normalizer.handle_chinese_chars = False  # It would add spaces of its own.
        backend.decoder = decoders.Sequence(
            [decoders.Replace(tokenizers.Regex("^##"), ""), decoders.Fuse()]
        )
    return backend


def _learn(lines: list[str], size: int, backend: tokenizers.Tokenizer) -> list[str]:
    distinct = collections.Counter(word for line in lines for word in line.split(" "))
    normalized = backend.normalizer.normalize_str(" ".join(distinct))
    # Single letters, first in a word or not, may fill three quarters of the vocabulary.
    inner = set().union(*(word[1:] for word in re.findall(r"[^\W_]{2,}", normalized)))
    inner |= {letter for letter in set(normalized) if unicodedata.category(letter)[0] in "MSC"}
    letters: list[str] = []
    for letter in most_common(normalized.replace(" ", ""), size):
        if len(letters) + len(SPECIAL_TOKENS) + 2 > size * 3 // 4:
            break
        letters += [letter, f"##{letter}"] if letter in inner else [letter]
    alphabet = [letter for letter in letters if len(letter) == 1]
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        min_frequency=2,
        # The trainer numbers continuations in a random order, which decides ties between merges.
        special_tokens=[*SPECIAL_TOKENS.values(), *sorted(letters)],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    backend.train_from_iterator(lines, trainer)
    vocabulary = backend.get_vocab()
    return sorted(vocabulary, key=vocabulary.__getitem__)
