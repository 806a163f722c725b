"""What counting tells of a vocabulary: how common each token is, and which tokens are alike."""

import functools
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOST_DIMENSIONS, ROUNDS = 256, 3
# A pair's weight grows with this power of its tokens' counts, since rare ones are mostly noise.
COUNT_POWER = 0.25


class SparseMatrix(NamedTuple):
    columns: Tensor
    values: Tensor
    row_starts: Tensor

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, size: int) -> Self:
        order = rows.argsort(kind="stable")
        parts = columns[order], values[order], rows[order].searchsorted(np.arange(size))
        return cls(*map(torch.from_numpy, parts))

    def __matmul__(self, dense: Tensor) -> Tensor:
        weights = self.values.to(dense.dtype)
        return F.embedding_bag(
            self.columns, dense, self.row_starts, mode="sum", per_sample_weights=weights
        )


class TokenCounts:
    """Of a sample of running text."""

    def __init__(self, tokens: np.ndarray, vocab_size: int) -> None:
        self.tokens = tokens.astype(np.int64)
        self.counts = np.bincount(self.tokens, minlength=vocab_size)

    @property
    def log_frequencies(self) -> Tensor:
        smoothed = torch.from_numpy(self.counts) + 1.0
        return (smoothed / smoothed.sum()).log()

    def word_vectors(self, width: int) -> Tensor:
        """With unit deviation. Tokens that have the same neighbours get the same vector.

        The rarer a token, the more of its vector is random, and all of it if it was not seen.
        """
        seen, vectors = self.counts.nonzero()[0], torch.randn(len(self.counts), width)
        described = self._descriptions(min(width, MOST_DIMENSIONS))
        described = described @ nn.init.orthogonal_(torch.empty(described.shape[1], width))
        described = F.normalize(described - described.mean(0)) * width**0.5
        trust = torch.from_numpy(self.counts[seen] / (self.counts[seen] + 1)).float()[:, None]
        vectors[seen] = trust * described + (1 - trust**2).sqrt() * vectors[seen]
        return vectors

    def _descriptions(self, dimensions: int) -> Tensor:
        """A truncated SVD of the seen tokens' neighbours (Levy and Goldberg, 2014).

        Subspace iteration gives U sqrt(S) up to a rotation. Unlike the singular vectors themselves,
        that changes smoothly with rounding, so every machine gets nearly the same weights.
        """
        following, preceding = self._neighbours
        vectors = torch.randn(len(following.row_starts), dimensions)
        for _ in range(ROUNDS):
            vectors = following @ (preceding @ vectors) + preceding @ (following @ vectors)
            strengths, axes = torch.linalg.eigh(vectors.double().T @ vectors.double())
            strengths = strengths.clamp(min=1e-8 * strengths[-1] + 1e-30)  # About S^4.
            vectors = vectors @ (axes * strengths ** (-3 / 8) @ axes.T).float()
        return vectors

    @functools.cached_property
    def _neighbours(self) -> tuple[SparseMatrix, SparseMatrix]:
        """The positive pointwise mutual information of adjacent tokens, and its transpose."""
        is_seen = self.counts > 0
        counts, tokens = self.counts[is_seen].astype(float), (is_seen.cumsum() - 1)[self.tokens]
        pairs, together = np.unique(tokens[:-1] * len(counts) + tokens[1:], return_counts=True)
        first, second = np.divmod(pairs, len(counts))
        apart = counts[first] * counts[second]
        information = np.log(together * len(tokens) / apart).clip(min=0)
        values = information * together / (together + 1) * (apart / len(tokens)) ** COUNT_POWER
        return (
            SparseMatrix.of(first, second, values, len(counts)),
            SparseMatrix.of(second, first, values, len(counts)),
        )
