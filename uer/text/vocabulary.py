"""Vocabulary files, and tokenizers that look pieces up in a list."""

import collections
import contextlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from uer.errors import UerError
from uer.settings import option
from uer.text.base import SPECIAL_TOKENS, Encoded, Tokenizer
from uer.text.files import read_lines

# How a vocabulary file spells the characters that would end its lines.
LINE_BREAKS = {"\n": "<0x0A>", "\r": "<0x0D>"}


@dataclass
class VocabularyOptions:
    vocab_path: str | None = option(None, "a vocabulary file with one token per line", names="file")
    vocab_size: int | None = option(
        None,
        "learn a vocabulary of at most this size; by default it suits the corpus",
        minimum=16,
        maximum=2**22,
    )

    def __post_init__(self) -> None:
        if self.vocab_path and self.vocab_size:
            raise UerError("Give --vocab_path or --vocab_size, not both.")

    def pieces(
        self, sample: Iterable[str], learn: Callable[[list[str], int], list[str]]
    ) -> list[str]:
        """The file's, or else what `learn` makes of the sample's lines and a size."""
        if self.vocab_path:
            return read_vocabulary(self.vocab_path)
        lines = list(sample)
        return learn(lines, self.vocab_size or default_size(lines))


def read_vocabulary(path: str) -> list[str]:
    """Each line's first field. Every line up to the last token takes an id, even a blank one."""
    pieces = [re.split("[ \t]", line)[0] or line[:1] for line in read_lines(path)]
    while pieces and not pieces[-1]:
        pieces.pop()
    missing = [token for token in SPECIAL_TOKENS.values() if token not in pieces]
    if missing:
        raise UerError(
            f"The vocabulary {path} lacks {', '.join(missing)}. Add each on a line of its own, "
            "or leave out --vocab_path to learn a vocabulary from the corpus."
        )
    return pieces


def settings_path(vocab_path: str | Path) -> Path:
    """Where `uer vocab` records what a list of tokens cannot say, such as how words are split."""
    return Path(f"{vocab_path}.settings.json")


def settings_record(vocabulary: bytes, settings: dict[str, Any]) -> bytes:
    return json.dumps({"vocabulary_crc32": zlib.crc32(vocabulary), "settings": settings}).encode()


def recorded_settings(vocab_path: str) -> dict[str, Any]:
    """Empty unless they were recorded for the file as it is now."""
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        record = json.loads(settings_path(vocab_path).read_bytes())
        if record["vocabulary_crc32"] == zlib.crc32(Path(vocab_path).read_bytes()):
            return dict(record["settings"])
    return {}


def special_ids(pieces: Sequence[str]) -> dict[str, int]:
    ids = {piece: index for index, piece in enumerate(pieces)}
    return {role: ids[token] for role, token in SPECIAL_TOKENS.items()}


def default_size(lines: Sequence[str]) -> int:
    """A small corpus cannot train the vectors of a large vocabulary."""
    return min(max(sum(map(len, lines)) // 100, 1000), 32000)


def most_common(pieces: Iterable[str], limit: int) -> list[str]:
    """By falling count, and by spelling among equals, so that the result is reproducible."""
    counts = collections.Counter(pieces)
    return sorted(counts, key=lambda piece: (-counts[piece], piece))[:limit]


def counted_vocabulary(pieces: Iterable[str], size: int) -> list[str]:
    special = list(SPECIAL_TOKENS.values())
    return special + most_common((p for p in pieces if p not in special), size - len(special))


class VocabularyTokenizer(Tokenizer):
    """The base for a tokenizer that only has to say how a word splits into pieces."""

    Options: ClassVar[type] = VocabularyOptions

    def split(self, word: str) -> Sequence[str]:
        """The pieces of one whitespace-separated word. Those not in the vocabulary are unknown."""
        raise NotImplementedError

    @classmethod
    def learn(cls, lines: list[str], size: int) -> list[str]:
        """A vocabulary that starts with the special tokens: by default, the commonest pieces."""
        blank = cls({"pieces": [], "special": {}})
        words = (word for line in lines for word in line.split())
        return counted_vocabulary((piece for word in words for piece in blank.split(word)), size)

    @classmethod
    def build_state(cls, options: VocabularyOptions, sample: Iterable[str]) -> dict[str, Any]:
        pieces = options.pieces(sample, cls.learn)
        return {"pieces": pieces, "special": special_ids(pieces)}

    def own_pieces(self) -> list[str]:
        return self.state["pieces"]

    def tokenize(self, lines: Sequence[str]) -> Encoded:
        split = [[self.split(word) for word in line.split()] for line in lines]
        unknown = self.id("unk")
        return Encoded.of(
            [[self.piece_ids.get(p, unknown) for word in line for p in word] for line in split],
            ((index == 0 for word in line for index in range(len(word))) for line in split),
        )

    def detokenize(self, ids: list[int]) -> str:
        return " ".join(self.pieces[index] for index in ids)
