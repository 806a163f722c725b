"""What every tokenizer offers."""

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from uer.errors import UerError
from uer.registry import TOKENIZERS
from uer.settings import NoOptions
from uer.text.template import Decoding, Template

SPECIAL_TOKENS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}


class Encoded(NamedTuple):
    """The tokens of some lines, end to end."""

    ids: np.ndarray
    word_starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, ids: Sequence[Sequence[int]], word_starts: Iterable[Iterable[bool]]) -> Self:
        flatten = itertools.chain.from_iterable
        return cls(
            np.fromiter(flatten(ids), np.int64),
            np.fromiter(flatten(word_starts), bool),
            np.fromiter(map(len, ids), np.int64),
        )


class Tokenizer:
    """Text to ids and back.

    `state` is a JSON object that holds all a tokenizer needs, so datasets and models carry it.
    Its `special` entry maps the roles pad, unk, cls, sep and mask to ids.
    """

    Options: ClassVar[type] = NoOptions

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state
        self.special: dict[str, int] = state["special"]

    @classmethod
    def build_state(cls, options: Any, sample: Iterable[str]) -> dict[str, Any]:
        """The state of a new tokenizer. Iterating over `sample` reads the corpus."""
        raise NotImplementedError

    def own_pieces(self) -> list[str]:
        """The spelling of each id that text can give."""
        raise NotImplementedError

    def tokenize(self, lines: Sequence[str]) -> Encoded:
        raise NotImplementedError

    def detokenize(self, ids: list[int]) -> str:
        raise NotImplementedError

    def piece_bytes(self) -> list[bytes]:
        """The text that each id stands for, without continuation or space markers."""
        return [piece.encode() for piece in self.pieces]

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Tokenizer":
        return TOKENIZERS[state["name"]](state)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer.from_state, (self.state,)

    @functools.cached_property
    def pieces(self) -> list[str]:
        return self.own_pieces() + self.state.get("added", [])

    def __len__(self) -> int:
        return len(self.pieces)

    @functools.cached_property
    def piece_ids(self) -> dict[str, int]:
        return {piece: index for index, piece in enumerate(self.pieces)}

    def id(self, role: str) -> int:
        """The id of a special token: pad, unk, cls, sep or mask."""
        if role not in self.special:
            raise UerError(
                f"The tokenizer has no {role} token, which this target needs. "
                "Use a tokenizer that has one, or another target."
            )
        return self.special[role]

    @functools.cached_property
    def is_special(self) -> np.ndarray:
        """For each id, whether it is a marker and not text."""
        special = np.zeros(len(self), bool)
        special[[*self.special.values(), *self.state.get("other_special", [])]] = True
        special[len(self) - len(self.state.get("added", [])) :] = True
        return special

    def with_added(self, tokens: Iterable[str]) -> "Tokenizer":
        """This tokenizer with more special tokens after its last id. Text keeps its ids."""
        new = [token for token in dict.fromkeys(tokens) if token not in self.piece_ids]
        if not new:
            return self
        return type(self)(self.state | {"added": self.state.get("added", []) + new})

    def without_added(self) -> "Tokenizer":
        """As a dataset holds it: without the tokens and the markers that a model added."""
        of_model = ("added", "template", "decoding")
        return type(self)({k: v for k, v in self.state.items() if k not in of_model})

    @functools.cached_property
    def plain_template(self) -> Template:
        """BERT's `[CLS] a [SEP] b [SEP]`."""
        return Template((self.id("cls"),), (self.id("sep"),), (self.id("sep"),))

    def own_template(self) -> Template | None:
        """What its definition states, or None if no Template expresses that."""
        return Template((), (), ())

    @functools.cached_property
    def template(self) -> Template:
        """Its model's. A new model needs both ends marked, so only then is it the tokenizer's."""
        if stored := self.state.get("template"):
            start, between, end = (tuple(map(self.piece_ids.__getitem__, p)) for p in stored[:3])
            return Template(start, between, end, stored[3])
        own = self.own_template()
        is_closed = own and own.start and own.between and own.end
        return own._replace(second_segment=1) if own and is_closed else self.plain_template

    def with_template(self, template: Template, ids_of: "Tokenizer | None" = None) -> "Tokenizer":
        """This tokenizer for a model that expects this template, given in its ids or another's."""
        stored = (ids_of or self)._spelled(template)
        is_same = stored == self._spelled(self.template)
        return self if is_same else type(self)(self.state | {"template": stored})

    @functools.cached_property
    def decoding(self) -> Decoding:
        """Its model's. A new model starts from `[CLS]` and ends with `[SEP]`."""
        if stored := self.state.get("decoding"):
            start, ends = (tuple(map(self.piece_ids.__getitem__, p)) for p in stored[:2])
            return Decoding(start, ends, *stored[2:])
        return Decoding((self.id("cls"),), (self.id("sep"),))

    def with_decoding(self, decoding: Decoding, ids_of: "Tokenizer | None" = None) -> "Tokenizer":
        """As `with_template`, for the text that the model writes."""
        stored = (ids_of or self)._spelled(decoding)
        is_same = stored == self._spelled(self.decoding)
        return self if is_same else type(self)(self.state | {"decoding": stored})

    def _spelled(self, markers: Template | Decoding) -> list[Any]:
        return [[self.pieces[i] for i in p] if isinstance(p, tuple) else p for p in markers]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers that give the same ids, whatever tokens targets have added."""
        return hashlib.sha256(json.dumps(self.identity(), sort_keys=True).encode()).hexdigest()

    def identity(self) -> Any:
        """All that decides the ids of an example, as JSON values."""
        return self.without_added().state

    def description(self) -> str:
        return f"{self.state['name']}, {len(self):,} tokens"

    def rules(self) -> Any:
        """What decides a text's pieces, apart from the vocabulary."""
        return self.state["name"]

    @functools.cached_property
    def encodes_whitespace(self) -> bool:
        """Whether line breaks and indentation give ids of their own, as in byte-level BPE."""
        return len(self.tokenize(["a\n\n  b"]).ids) > len(self.tokenize(["a b"]).ids)

    def has_vocabulary_of(self, other: "Tokenizer") -> bool:
        return self.own_pieces() == other.own_pieces()

    def extends(self, other: "Tokenizer") -> bool:
        """Whether this is the other tokenizer with a larger vocabulary."""
        return self.rules() == other.rules() and set(other.own_pieces()) <= set(self.pieces)

    def encode_lines(self, lines: Sequence[str]) -> Encoded:
        """Corpus text, in which special tokens stay text, but for the `text_markers`."""
        encoded = self.tokenize(lines)
        if self.special.get("unk") is not None:
            encoded.ids[self._is_reserved[encoded.ids]] = self.special["unk"]
        return encoded

    @property
    def text_markers(self) -> list[int]:
        """The special tokens that text may spell: a chat model's, and any without a role."""
        others = self.state["other_special"] if self.state.get("text_spells_other_special") else []
        return [*others, *self.state.get("chat_markers", [])]

    @functools.cached_property
    def _is_reserved(self) -> np.ndarray:
        reserved = self.is_special.copy()
        reserved[self.text_markers] = False
        return reserved

    def encode_words(self, lines: Sequence[Sequence[str]]) -> tuple[Encoded, np.ndarray]:
        """Lines that come as words, and the number of tokens in each word."""
        # Tokenizers that mark spaces need to see the one before a word.
        words = [" " * (index > 0) + word for line in lines for index, word in enumerate(line)]
        ids, _, word_lengths = self.encode_lines(words)
        # Even a word of invisible characters needs a token to carry its tag.
        if not word_lengths.all():
            ids = np.insert(ids, word_lengths.cumsum()[word_lengths == 0], self.id("unk"))
            word_lengths = word_lengths.clip(min=1)
        word_offsets = np.append(0, word_lengths.cumsum())
        starts = np.zeros(len(ids), bool)
        starts[word_offsets[:-1]] = True
        line_lengths = np.diff(word_offsets[np.cumsum([0, *map(len, lines)])])
        return Encoded(ids, starts, line_lengths), word_lengths

    def encode(self, text: str, *, markers: bool = False) -> list[int]:
        """The ids of one text. With `markers`, special tokens may be spelled out in it."""
        if not markers:
            return self.encode_lines([text.strip()]).ids.tolist()
        if "mask" in self.special:
            text = text.replace("[MASK]", self.pieces[self.id("mask")])
        return self.encode_verbatim([text])[0]

    def encode_verbatim(self, texts: Sequence[str]) -> list[list[int]]:
        """As transformers would: nothing is stripped, and any special token may be spelled out."""
        encoded: list[list[int]] = [[] for _ in texts]
        for ids, text in zip(encoded, texts, strict=True):
            for index, part in enumerate(self._marker_pattern.split(text)):
                ids += [self.piece_ids[part]] if index % 2 else self.encode(part)
        return encoded

    def lower_cased(self, text: str, *, markers: bool) -> str:
        """Letter by letter, as a normalizer does. With `markers`, special tokens are kept."""
        parts = enumerate(self._marker_pattern.split(text) if markers else [text])
        return "".join(part if i % 2 else "".join(map(str.lower, part)) for i, part in parts)

    @property
    def markers(self) -> list[str]:
        return [self.pieces[index] for index in np.flatnonzero(self.is_special)]

    @functools.cached_property
    def _marker_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.markers, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def decode(self, ids: Iterable[int], *, exact: bool = False) -> str:
        """With `exact`, a tokenizer that encodes whitespace gives all of it back, and adds none."""
        parts = []
        for special, group in itertools.groupby(map(int, ids), lambda i: self.is_special[i]):
            run = list(group)
            parts += [self.pieces[i] for i in run] if special else [self.detokenize(run)]
        if exact and self.encodes_whitespace:
            return "".join(parts)
        return " ".join(part.strip() for part in parts)
