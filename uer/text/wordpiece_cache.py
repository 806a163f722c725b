"""The fast path of WordPiece: the library encodes each distinct word once.

BERT's normalizer and pre-tokenizer never look across a space or a Han character, so a line can be
cut there, and its units encoded apart, with the same ids.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import tokenizers

from uer.text.base import Encoded

HAN = "\u3400-\u4dbf\u4e00-\u9fff"
MAX_CACHED_BYTES = 100 * 2**20
BYTES_PER_ENTRY = 160
# A cached token is 32 bits: its id, and two flags for Han characters.
IS_HAN, UNSPACED = 1 << 30, 1 << 29
ID_BITS = UNSPACED - 1

_units = re.compile(f" ?[{HAN}]|[^ {HAN}]+").findall
_is_han_unit = re.compile(f" ?[{HAN}]").match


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
        self._clear()

    def _clear(self) -> None:
        self.cache = {"\n": np.int32(self.end).tobytes()}
        self.cached_bytes = 0

    def __call__(self, lines: Sequence[str]) -> Encoded:
        if self.cached_bytes > MAX_CACHED_BYTES:
            self._clear()
        units: list[str] = []
        for line in lines:
            line = line.replace("\n", " ")
            units += line.split(" ") if line.isascii() else _units(line)
            units.append("\n")
        self._learn(list(set(itertools.filterfalse(self.cache.__contains__, units))))
        packed = np.frombuffer(b"".join(map(self.cache.__getitem__, units)), np.int32)
        ids = packed & ID_BITS
        starts = self.opens_word[ids]
        # An unspaced run of Han characters is one word until a segmenter cuts it.
        starts[1:] &= (packed[1:] & UNSPACED == 0) | (packed[:-1] & IS_HAN == 0)
        is_token = ids != self.end
        lengths = np.diff(np.flatnonzero(~is_token), prepend=-1) - 1
        return Encoded(ids[is_token], starts[is_token], lengths)

    def _learn(self, units: list[str]) -> None:
        # Long texts spare the library its cost per call; several let it use every core.
        texts = ["\n".join(units[at : at + 256]) + "\n" for at in range(0, len(units), 256)]
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        ids = np.fromiter(itertools.chain.from_iterable(e.ids for e in encodings), np.int32)
        ends = np.flatnonzero(ids == self.end)
        for unit, end in zip(units, ends.tolist(), strict=True):
            if len(unit) < 3 and _is_han_unit(unit):
                ids[end - 1] |= IS_HAN if unit[0] == " " else IS_HAN | UNSPACED
        packed = ids.tobytes()
        bounds = itertools.pairwise([-4, *(ends * 4).tolist()])
        self.cache.update(zip(units, (packed[a + 4 : b] for a, b in bounds), strict=True))
        self.cached_bytes += len(packed) + sum(map(len, texts)) + BYTES_PER_ENTRY * len(units)
