"""Cuts unspaced Chinese into words, from token ids alone."""

import re

import numpy as np

from uer.errors import UerError
from uer.text.base import Tokenizer

# In UTF-8, U+4000 to U+9FFF start with these bytes.
HAN_LEAD = re.compile(b"[\xe4-\xe9]")
# Chinese words average under two characters; clauses between punctuation, about eight.
LONGEST_MEAN_WORD = 3


class ChineseSegmenter:
    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = zip(tokenizer.piece_bytes(), tokenizer.is_special, strict=True)
        self.pieces = [b"?" if special else piece for piece, special in pieces]
        self.sizes = np.array([len(piece) for piece in self.pieces])
        self.han_counts = np.array([len(HAN_LEAD.findall(piece)) for piece in self.pieces])

    def is_needed(self, ids: np.ndarray, word_starts: np.ndarray) -> bool:
        """Whether this sample is at least 1% Chinese, and not already split by spaces."""
        per_word = np.bincount(word_starts.cumsum(), self.han_counts[ids])
        han = per_word.sum()
        return bool(han > len(ids) / 100 and han > LONGEST_MEAN_WORD * np.count_nonzero(per_word))

    def refine(self, ids: np.ndarray, word_starts: np.ndarray) -> np.ndarray:
        """Adds the word starts that jieba finds inside words that hold Chinese."""
        try:
            import rjieba
        except ImportError:
            raise UerError(
                "Finding words in Chinese needs a segmenter: pip install rjieba. "
                "Or put spaces between the words of the corpus."
            ) from None
        spelled = zip(ids.tolist(), word_starts.tolist(), strict=True)
        raw = b"".join(b" " * start + self.pieces[index] for index, start in spelled)
        # Byte-level tokens can cut a character in two; each stray byte becomes one "?".
        text = raw.decode(errors="surrogateescape").encode(errors="replace").decode()
        boundaries = np.zeros(len(raw) + 1, bool)
        boundaries[np.cumsum([len(word.encode()) for word in rjieba.cut(text)], dtype=int)] = True
        sizes = self.sizes[ids]
        at_boundary = boundaries[(sizes + word_starts).cumsum() - sizes]
        at_boundary[1:] &= sizes[:-1] > 0  # A bare space marker belongs to the piece after it.
        words = word_starts.cumsum()
        is_chinese = np.bincount(words, self.han_counts[ids])[words] > 0
        return word_starts | (at_boundary & is_chinese)
