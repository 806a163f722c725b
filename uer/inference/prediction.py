"""Labels, numbers, tags and vectors for new texts."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from uer.corpus.encoding import encode_words
from uer.data.batch import collate
from uer.data.example import Example, fitted_lengths
from uer.data.loader import require_positions, summary_position
from uer.data.windows import window, window_count
from uer.errors import UerError
from uer.inference.batching import Inferring, in_batches
from uer.nn.encoder import Encoder
from uer.settings import option
from uer.targets.cls import ClsLoss, RowLoss
from uer.targets.ner import NerLoss
from uer.text.base import Tokenizer

Text = str | Sequence[str]
TOKENIZED_TOGETHER = 1024


@dataclass
class ReadingOptions:
    batch_size: int = option(64, "the most texts in a batch", minimum=1)
    seq_length: int | None = option(
        None, "cut texts to this many tokens; by default the model's limit", minimum=5
    )

    def length_for(self, encoder: Encoder, default: int) -> int:
        length = self.seq_length or default
        require_positions("seq_length", length, encoder.style.position_limit)
        return length


@dataclass
class PredictOptions(ReadingOptions):
    """Prediction"""

    seq_length: int | None = option(
        None,
        "cut texts to this many tokens, or window them for ner; by default as in training",
        minimum=5,
    )
    output_prob: bool = option(False, "give each label's probability too, or each tag's")
    beam_size: int = option(1, "for s2s, search with so many hypotheses", minimum=1)


@dataclass
class EmbedOptions(ReadingOptions):
    """Embedding"""

    pooling: Literal["mean", "max", "first", "last"] = option(
        "mean", "from tokens' states to one vector"
    )
    normalize: bool = option(False, "scale each vector to length 1")


def _groups(items: Iterable[Any]) -> Iterator[list[Any]]:
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, TOKENIZED_TOGETHER)), [])


def framed_texts(
    tokenizer: Tokenizer, texts: Iterable[Text], length: int, pairs: bool = False
) -> Iterator[Example]:
    """Each text or pair as training saw it. Those that had to be cut are counted in a warning."""
    cut = 0
    for group in _groups(texts):
        rows = [[text] if isinstance(text, str) else list(text) for text in group]
        if odd := [row for row in rows if len(row) not in ((2,) if pairs else (1, 2))]:
            wanted = "pairs, as in training" if pairs else "texts or pairs"
            raise UerError(
                f"The model takes {wanted}, not {str(odd[0])[:60]}. Name a file's second column "
                "text_b or give --text_b_field; in Python, pass a list of tuples."
            )
        ids, _, lengths = tokenizer.encode_lines([part.strip() for row in rows for part in row])
        parts = iter(np.split(ids, lengths.cumsum()[:-1]))
        for row in rows:
            own = list(itertools.islice(parts, len(row)))
            fitted = fitted_lengths([len(part) for part in own], length - len(own) - 1)
            cut += sum(fitted) < sum(map(len, own))
            yield Example.framed(
                tokenizer, *(part[:n] for part, n in zip(own, fitted, strict=True))
            )
    if cut:
        warnings.warn(f"{cut:,} texts were cut to {length} tokens; see --seq_length.", stacklevel=2)


def predict_rows(
    encoder: Encoder,
    loss: RowLoss,
    examples: Iterable[Example],
    options: PredictOptions,
    inferring: Inferring,
) -> Iterator[dict[str, Any]]:
    at = loss.options.position(summary_position(encoder.visibility, encoder.attends))

    def compute(examples: list[Example], _: list[int]) -> list[dict[str, Any]]:
        batch = collate([example.predict(loss.term, 0, at) for example in examples]).to(
            encoder.device
        )
        logits = loss.logits(encoder.read(batch))
        if not isinstance(loss, ClsLoss):
            return [{"label": value} for value in logits[:, 0].tolist()]
        names = loss.schema.names["label"]
        rows = [{"label": names[index]} for index in logits.argmax(1).tolist()]
        if options.output_prob:
            for row, odds in zip(rows, logits.softmax(1).tolist(), strict=True):
                row |= {f"prob_{name}": p for name, p in zip(names, odds, strict=True)}
        return rows

    return in_batches(examples, options.batch_size, compute, inferring, encoder.device)


def predict_tags(
    encoder: Encoder,
    loss: NerLoss,
    texts: Iterable[Text],
    length: int,
    options: PredictOptions,
    inferring: Inferring,
) -> Iterator[dict[str, Any]]:
    """A text is spaced words or a list of them. Long ones are windowed as in training."""
    tokenizer, names = loss.schema.tokenizer, loss.schema.names["tag"]

    def compute(windows: list[Example], _: list[int]) -> list[np.ndarray]:
        states = encoder.read(collate(windows).to(encoder.device))["ner"]
        odds = loss.head(states).float().softmax(1).cpu().numpy()
        return np.split(odds, np.cumsum([len(each.terms["ner"].labels) for each in windows])[:-1])

    for group in _groups(texts):
        sentences = [text.split() if isinstance(text, str) else text for text in group]
        (ids, starts, lengths), _ = encode_words(tokenizer, sentences)
        windows = []
        for text in itertools.starmap(range, itertools.pairwise([0, *lengths.cumsum().tolist()])):
            for part in range(window_count(text, length - 2)):
                span = window(text, length - 2, part)
                at = np.flatnonzero(starts[span.start : span.stop]) + 1
                example = Example.framed(tokenizer, ids[span.start : span.stop])
                windows.append(example.predict("ner", at, at))
        odds = np.concatenate(
            list(in_batches(windows, options.batch_size, compute, inferring, encoder.device))
        )
        for words in np.split(odds, np.cumsum([len(sentence) for sentence in sentences])[:-1]):
            row: dict[str, Any] = {"label": [names[index] for index in words.argmax(1)]}
            yield row | ({"prob": words.max(1).tolist()} if options.output_prob else {})


def embed(
    encoder: Encoder, examples: Iterable[Example], options: EmbedOptions, inferring: Inferring
) -> Iterator[np.ndarray]:
    at = {"first": 0, "last": -1, "mean": "mean"}.get(options.pooling)

    def compute(examples: list[Example], _: list[int]) -> np.ndarray:
        batch = collate([example.predict("text", 0, at) for example in examples]).to(encoder.device)
        vectors = encoder.read(batch)["text"].float()
        if options.pooling == "max":
            padding = ~batch.layout.filled[:, :, None]
            vectors = batch.layout.pad(vectors).masked_fill(padding, -torch.inf).amax(1)
        return (
            (torch.nn.functional.normalize(vectors) if options.normalize else vectors).cpu().numpy()
        )

    return in_batches(examples, options.batch_size, compute, inferring, encoder.device)
