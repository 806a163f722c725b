"""The base for tokenizers that the `tokenizers` library runs."""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import tokenizers

from uer.text import wordpiece_cache
from uer.text.base import Encoded, Tokenizer
from uer.text.template import Template
from uer.text.wordpiece_cache import HAN


class LibraryTokenizer(Tokenizer):
    @staticmethod
    def state_of(backend: tokenizers.Tokenizer, special: dict[str, int]) -> dict[str, Any]:
        backend.no_padding()
        backend.no_truncation()
        added = backend.get_added_tokens_decoder()
        others = {index for index, token in added.items() if token.special} - {*special.values()}
        state = {"json": backend.to_str(), "special": special, "other_special": sorted(others)}
        # States of release 0.1.0 lack this key, and go on splitting such tokens as text.
        return state | ({"text_spells_other_special": True} if others else {})

    @functools.cached_property
    def backend(self) -> tokenizers.Tokenizer:
        definition = self.state["json"]
        if self.text_markers:
            definition = json.dumps(with_special(json.loads(definition), self.text_markers, False))
        backend = tokenizers.Tokenizer.from_str(definition)
        backend.encode_special_tokens = True
        return backend

    @functools.cached_property
    def verbatim_backend(self) -> tokenizers.Tokenizer:
        """It recognises every special token in a text, with the id that we give it."""
        definition = with_special(self.definition(), self.text_markers, True)
        vocabulary = definition["model"]["vocab"]
        if isinstance(vocabulary, dict):
            # New tokens are numbered from the vocabulary's size, so it must have no gaps.
            own = self.pieces[: max(vocabulary.values()) + 1]
            vocabulary |= {piece: index for index, piece in enumerate(own)}
        backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
        # The mask takes the space before it, as the word that it stands for would.
        mask = self.pieces[self.id("mask")] if "mask" in self.special else None
        declared = {t["content"] for t in definition["added_tokens"] if t["special"]} - {mask}
        new = (piece for piece in self.markers if piece not in declared)
        backend.add_special_tokens(
            [tokenizers.AddedToken(piece, lstrip=piece == mask, normalized=False) for piece in new]
        )
        return backend

    def encode_verbatim(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.verbatim_backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def own_template(self) -> Template | None:
        return Template.of(self.backend.post_processor)

    def own_pieces(self) -> list[str]:
        spelled = {index: piece for piece, index in self.backend.get_vocab().items()}
        # A token that a vocabulary file repeats leaves its earlier id unused.
        return [spelled.get(index, f"[gap{index}]") for index in range(max(spelled) + 1)]

    def description(self) -> str:
        normalizer = self.backend.normalizer
        if not isinstance(normalizer, tokenizers.normalizers.BertNormalizer):
            return super().description()
        strips = (
            normalizer.lowercase if normalizer.strip_accents is None else normalizer.strip_accents
        )
        case = "lower-cased" if normalizer.lowercase else "cased"
        return f"{super().description()}, {case}, accents {'stripped' if strips else 'kept'}"

    def definition(self) -> dict[str, Any]:
        """The content of a tokenizer.json, as the installed library spells it."""
        return json.loads(self.backend.to_str())

    def rules(self) -> Any:
        definition = self.definition()
        model = {k: v for k, v in definition["model"].items() if k not in ("vocab", "merges")}
        return _effective([model, definition["normalizer"], definition["pre_tokenizer"]])

    def ranking(self) -> list[tuple[Any, ...]]:
        """What chooses among a word's possible pieces: BPE's merges, or Unigram's scores."""
        model = self.definition()["model"]
        entries = model["vocab"] if model["type"] == "Unigram" else model.get("merges", [])
        return [tuple(entry) for entry in entries]

    def identity(self) -> Any:
        # Special tokens count only as pieces, so a dataset that split them still suits its model.
        added = sorted(self.backend.get_added_tokens_decoder().items())
        words = [t.__getstate__() for i, t in added if not (t.special or i in self.text_markers)]
        markers = [self.special.get(role) for role in ("cls", "sep", "mask")]
        return self.rules(), self.own_pieces(), self.ranking(), words, markers

    def extends(self, other: Tokenizer) -> bool:
        if not (isinstance(other, LibraryTokenizer) and super().extends(other)):
            return False
        inherited = other.ranking()
        return list(filter(set(inherited).__contains__, self.ranking())) == inherited

    @functools.cached_property
    def _cache(self) -> wordpiece_cache.WordPieceCache | None:
        suits = wordpiece_cache.suits(self.backend)
        return wordpiece_cache.WordPieceCache(self.backend, self.pieces) if suits else None

    def tokenize(self, lines: Sequence[str]) -> Encoded:
        return self._cache(lines) if self._cache else self.tokenize_plainly(lines)

    def tokenize_plainly(self, lines: Sequence[str]) -> Encoded:
        encodings = self.backend.encode_batch(list(lines), add_special_tokens=False)
        return Encoded.of([e.ids for e in encodings], (_changes(e.word_ids) for e in encodings))

    def detokenize(self, ids: list[int]) -> str:
        text = self.backend.decode(ids, skip_special_tokens=False)
        if isinstance(self.backend.decoder, tokenizers.decoders.WordPiece):
            # WordPiece's decoder puts a space between all words, which Chinese does not have.
            wide = f"[{HAN}\u3000-\u303f\uff00-\uffef]"
            return re.sub(f"(?<={wide}) | (?={wide})", "", text)
        return text

    def piece_bytes(self) -> list[bytes]:
        if isinstance(self.backend.decoder, tokenizers.decoders.ByteLevel):
            # Byte-level BPE spells a visible byte as itself, and the others from U+0100 on.
            alphabet = sorted(map(ord, tokenizers.pre_tokenizers.ByteLevel.alphabet()))
            hidden = (byte for byte in range(256) if byte not in alphabet)
            byte_of = {code: code if code < 256 else next(hidden) for code in alphabet}
            spelled = (piece.translate(byte_of) for piece in self.pieces)
            return [piece.encode("latin-1", "replace") for piece in spelled]
        return [marked_piece_bytes(piece) for piece in self.pieces]


def with_special(definition: dict[str, Any], ids: list[int], special: bool) -> dict[str, Any]:
    """A definition in which these added tokens are special, or are not."""
    tokens = definition["added_tokens"]
    tokens = [token | {"special": special} if token["id"] in ids else token for token in tokens]
    return definition | {"added_tokens": tokens}


def _effective(part: Any) -> Any:
    """Part of a definition, without the differences in spelling that change no id."""
    if isinstance(part, list):
        return [_effective(each) for each in part]
    if not isinstance(part, dict):
        return part
    if part.get("type") == "BertNormalizer" and part["strip_accents"] is None:
        part = part | {"strip_accents": part["lowercase"]}
    return {k: _effective(v) for k, v in part.items() if v and k != "trim_offsets"}


def marked_piece_bytes(piece: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.removeprefix("##").removeprefix("▁").encode()


def _changes(words: list[int | None]) -> Iterable[bool]:
    return (word != before for word, before in zip(words, [-1, *words], strict=False))
