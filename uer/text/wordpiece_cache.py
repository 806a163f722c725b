"""The fast path of WordPiece: the library encodes each distinct word once.

BERT's normalizer and pre-tokenizer never look across a space, a punctuation mark or a Han
character, so a line can be cut there, and its units encoded apart, with the same ids.
"""

import collections
import itertools
import re
from collections.abc import Sequence

import numpy as np
import tokenizers

from uer.text.base import Encoded

HAN = "\u3400-\u4dbf\u4e00-\u9fff"
MAX_CACHED_BYTES = 100 * 2**20
BYTES_PER_UNIT = 160
UNITS_PER_TEXT = 256
SPACED_MARKS = (b" ,", b" .", b" ;", b" )", b" '", b"( ", b" - ", b' " ')

_units = re.compile(f"[{HAN}]|[^{HAN}]+").findall
_is_han = re.compile(f"[{HAN}]").match


def suits(backend: tokenizers.Tokenizer) -> bool:
    return (
        isinstance(backend.model, tokenizers.models.WordPiece)
        and isinstance(backend.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer)
        and isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer)
        and backend.normalizer.handle_chinese_chars
        and all(token.special for token in backend.get_added_tokens_decoder().values())
    )


class WordPieceCache:
    def __init__(self, backend: tokenizers.Tokenizer, pieces: Sequence[str]) -> None:
        # A newline becomes a token of its own, to mark where each unit and each line ends.
        self.end = len(pieces)
        model = backend.model
        vocabulary = backend.get_vocab(with_added_tokens=False) | {"\n": self.end}
        self.backend = tokenizers.Tokenizer(
            tokenizers.models.WordPiece(
                vocabulary,
                unk_token=model.unk_token,
                continuing_subword_prefix=model.continuing_subword_prefix,
                max_input_chars_per_word=model.max_input_chars_per_word,
            )
        )
        self.backend.normalizer = backend.normalizer
        self.backend.pre_tokenizer = backend.pre_tokenizer
        self.backend.add_tokens([tokenizers.AddedToken("\n", normalized=False)])
        prefix = model.continuing_subword_prefix
        self.opens_word = np.array([not piece.startswith(prefix) for piece in pieces] + [True])
        self.lowers = backend.normalizer.lowercase
        self._clear()

    def _clear(self) -> None:
        # Looking a new unit up gives it the next number, with no Python code run.
        self.numbers: dict[bytes, int] = collections.defaultdict(itertools.count(1).__next__)
        self.numbers[b"\n"] = 0
        self.ids, self.offsets = np.array([self.end], np.int32), np.array([0, 1], np.int32)
        self.is_han = np.array([False])
        self.cached_bytes = 0

    def __call__(self, lines: Sequence[str]) -> Encoded:
        if self.cached_bytes > MAX_CACHED_BYTES:
            self._clear()
        single = (line.replace("\n", " ") for line in lines)
        spaced = [line if line.isascii() else " ".join(_units(line)) for line in single]
        text = " \n ".join([*spaced, ""]).encode()
        # Fewer distinct units leave the library less to do.
        text = text.lower() if self.lowers else text
        for mark in SPACED_MARKS:
            text = text.replace(mark.strip(), mark)
        units = text.split(b" ")
        numbers = np.fromiter(map(self.numbers.__getitem__, units), np.intp, len(units))
        if len(self.numbers) > len(self.is_han):
            self._learn()

        firsts = self.offsets[numbers]
        counts = self.offsets[1:][numbers] - firsts
        places = counts.cumsum(dtype=np.int32) - counts
        ids = self.ids[(firsts - places).repeat(counts) + np.arange(counts.sum())]
        ends = np.flatnonzero(ids == self.end)
        starts = self.opens_word[ids]
        # A run of Han characters is one word until a segmenter cuts it. A space in the text
        # leaves an empty unit, which ends the run.
        is_han = self.is_han[numbers]
        starts[places[1:][is_han[1:] & is_han[:-1]]] = False
        return Encoded(np.delete(ids, ends), np.delete(starts, ends), np.diff(ends, prepend=-1) - 1)

    def _learn(self) -> None:
        """Encodes the units that were numbered since the last call."""
        count = len(self.numbers) - len(self.is_han)
        units = [unit.decode() for unit in itertools.islice(reversed(self.numbers), count)][::-1]
        # Long texts spare the library its cost per call; several let it use every core.
        groups = (units[at : at + UNITS_PER_TEXT] for at in range(0, count, UNITS_PER_TEXT))
        texts = ["\n".join(group) + "\n" for group in groups]
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        ids = np.fromiter(itertools.chain.from_iterable(e.ids for e in encodings), np.int32)
        ends = np.flatnonzero(ids == self.end)
        offsets = len(self.ids) + ends - np.arange(count)
        self.offsets = np.concatenate([self.offsets, offsets], dtype=np.int32)
        self.ids = np.concatenate([self.ids, np.delete(ids, ends)])
        self.is_han = np.append(self.is_han, np.fromiter(map(_is_han, units), bool, count))
        self.cached_bytes += ids.nbytes + sum(map(len, texts)) + BYTES_PER_UNIT * count
