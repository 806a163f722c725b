"""Chooses the tokens to predict, and hides them."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uer.data.dataset import Dataset
from uer.data.example import Example
from uer.settings import option
from uer.text.segmentation import ChineseSegmenter

MASKED_SHARE, RANDOM_SHARE = 0.8, 0.1
# Whether a corpus needs the segmenter is judged on evenly spaced runs of its tokens.
SAMPLED_TOKENS, RUN_LENGTH = 2**20, 1024


masking_option = functools.partial(option, training_only=True)


@dataclass
class MaskingOptions:
    mask_rate: float = masking_option(
        0.15, "the share of text tokens to predict", minimum=0, maximum=1
    )
    max_predictions: int | None = masking_option(
        None, "the most tokens to predict in a sequence", minimum=1, maximum=2**22
    )
    whole_word_masking: bool = masking_option(False, "predict all the pieces of a word or none")
    span_masking: bool = masking_option(
        False, "predict runs of tokens, or of words with --whole_word_masking"
    )
    span_geo_prob: float = masking_option(
        0.2, "the geometric parameter of span lengths", minimum=0.01, maximum=1
    )
    span_max_length: int = masking_option(10, "the longest span", minimum=1, maximum=2**14)
    mask_draw: Literal["piece", "word"] = masking_option(
        "piece", "draw [MASK] 80%, random 10%, unchanged 10% for each piece, or once a word or span"
    )
    word_segmenter: Literal["auto", "jieba", "spaces"] = masking_option(
        "auto", "what finds Chinese words; auto uses jieba unless spaces already separate them"
    )


class Masker:
    def __init__(self, dataset: Dataset, options: MaskingOptions | None = None) -> None:
        self.dataset, self.options = dataset, options or MaskingOptions()
        self.tokenizer = dataset.schema.tokenizer
        self._text_ids = np.flatnonzero(~self.tokenizer.is_special)
        self._is_text = ~self.tokenizer.is_special

    def mask(self, example: Example, rng: np.random.Generator, term: str = "mlm") -> None:
        """Chooses positions, predicts their tokens as `term`, and hides them."""
        positions, groups = self.choose(example, rng)
        example.predict(term, example.tokens[positions], at=positions)
        self.hide(example, positions, rng, groups if self.options.mask_draw == "word" else None)

    def choose(
        self, example: Example, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Sorted positions and, if they come in words or spans, the number of each one's group."""
        options = self.options
        candidates = self._is_text[example.tokens].nonzero()[0]
        budget = max(round(len(candidates) * options.mask_rate), 1) if options.mask_rate else 0
        budget = min(budget, options.max_predictions or budget, len(candidates))
        if not budget or not (options.whole_word_masking or options.span_masking):
            chosen = candidates[rng.random(len(candidates)).argsort()[:budget]]
            chosen.sort()
            return chosen, None
        # No word or span reaches across a special token.
        after_gap = np.diff(candidates, prepend=-2) > 1
        opens = np.ones(len(candidates), bool)
        if options.whole_word_masking:
            opens = self.word_starts(example)[candidates] | after_gap
        bounds = np.append(opens.nonzero()[0], len(candidates)).tolist()
        groups = self._take_groups(bounds, after_gap[opens].tolist(), budget, rng)
        return candidates[groups >= 0], groups[groups >= 0]

    def _take_groups(
        self, bounds: list[int], after_gap: list[bool], budget: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Takes runs of units in random order, each as far as it is free and within the budget."""
        units = len(after_gap)
        lengths = [1] * units
        if self.options.span_masking:
            odds = (1 - self.options.span_geo_prob) ** np.arange(self.options.span_max_length)
            lengths = (1 + odds.cumsum().searchsorted(rng.random(units) * odds.sum())).tolist()
        groups = [-1] * bounds[-1]
        for first in rng.permutation(units).tolist():
            for unit in range(first, min(first + lengths[first], units)):
                start, stop = bounds[unit], bounds[unit + 1]
                if (
                    stop - start > budget
                    or groups[start] >= 0
                    or (unit > first and after_gap[unit])
                ):
                    break
                groups[start:stop] = [first] * (stop - start)
                budget -= stop - start
            if not budget:
                break
        return np.array(groups)

    def hide(
        self,
        example: Example,
        positions: np.ndarray,
        rng: np.random.Generator,
        groups: np.ndarray | None = None,
    ) -> None:
        """Makes 80% of these tokens `[MASK]` and 10% random text, with one draw for a group."""
        draws = (
            rng.random(len(positions))
            if groups is None
            else rng.random(len(example.tokens))[groups]
        )
        example.tokens[positions[draws < MASKED_SHARE]] = self.tokenizer.id("mask")
        random = positions[draws >= 1 - RANDOM_SHARE]
        picks = rng.random(len(random)) * len(self._text_ids)
        example.tokens[random] = self._text_ids[picks.astype(np.int64)]

    def word_starts(self, example: Example) -> np.ndarray:
        starts = self.dataset.word_starts(example.origin)
        return self.segmenter.refine(example.tokens, starts) if self.segmenter else starts

    @functools.cached_property
    def segmenter(self) -> ChineseSegmenter | None:
        if self.options.word_segmenter == "spaces":
            return None
        segmenter = ChineseSegmenter(self.tokenizer)
        total = len(self.dataset.tokens)
        stride = max(total * RUN_LENGTH // SAMPLED_TOKENS, RUN_LENGTH)
        sample = (np.arange(0, total, stride)[:, None] + np.arange(RUN_LENGTH)).ravel()
        sample = sample[sample < total]
        needed = segmenter.is_needed(self.dataset.tokens[sample], self.dataset.word_starts(sample))
        return segmenter if needed or self.options.word_segmenter == "jieba" else None
