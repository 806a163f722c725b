"""The base for tokenizers that the `tokenizers` library runs."""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import tokenizers

from uer.text import wordpiece_cache
from uer.text.base import Encoded, Tokenizer
from uer.text.wordpiece_cache import HAN


class LibraryTokenizer(Tokenizer):
    @staticmethod
    def state_of(backend: tokenizers.Tokenizer, special: dict[str, int]) -> dict[str, Any]:
        backend.no_padding()
        backend.no_truncation()
        added = backend.get_added_tokens_decoder()
        others = {index for index, token in added.items() if token.special} - {*special.values()}
        return {"json": backend.to_str(), "special": special, "other_special": sorted(others)}

    @functools.cached_property
    def backend(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self.state["json"])
        backend.encode_special_tokens = True
        return backend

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
        # Corpus text never matches special added tokens, so only the others decide any ids.
        added = sorted(self.backend.get_added_tokens_decoder().items())
        words = [token.__getstate__() for _, token in added if not token.special]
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
