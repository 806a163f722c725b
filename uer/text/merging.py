"""Joins vocabularies, and writes them as the files that other tools read."""

import base64
import importlib
import itertools
import json
from collections.abc import Iterable
from typing import Any

from uer.errors import UerError
from uer.text.base import Tokenizer
from uer.text.library import LibraryTokenizer
from uer.text.tokenizers.sentencepiece import SentencePieceTokenizer
from uer.text.vocabulary import LINE_BREAKS


def settings_like(tokenizer: Tokenizer) -> dict[str, Any]:
    """The settings that learn a vocabulary of the same kind."""
    if not isinstance(tokenizer, LibraryTokenizer) or tokenizer.state["name"] in ("char", "space"):
        return {"tokenizer": tokenizer.state["name"]}
    definition = json.loads(tokenizer.state["json"])
    normalizer = definition["normalizer"] or {}
    if tokenizer.state["name"] == "bert":
        return {"tokenizer": "bert"} | tokenizer.state["options"]
    if definition["model"]["type"] == "WordPiece" and normalizer.get("type") == "BertNormalizer":
        lower, strip = normalizer["lowercase"], normalizer["strip_accents"]
        strip = lower if strip is None else strip
        return {"tokenizer": "bert", "do_lower_case": lower, "strip_accents": strip}
    if (definition["decoder"] or {}).get("type") == "ByteLevel":
        return {"tokenizer": "bpe"}
    raise UerError("Only WordPiece, byte-level BPE and SentencePiece vocabularies can be extended.")


def merged(base: Tokenizer, other: Tokenizer, limit: int | None = None) -> Tokenizer:
    """`base`, then at most `limit` of the other's tokens that it lacks, in the other's order."""
    if settings_like(base)["tokenizer"] != settings_like(other)["tokenizer"]:
        raise UerError("Only vocabularies of one kind can be merged.")
    known = set(base.pieces)
    candidates = zip(other.pieces, other.is_special, strict=True)
    lacking = (
        p for p, special in candidates if not (special or p in known or p.startswith("[unused"))
    )
    new = list(itertools.islice(lacking, limit))
    changes: dict[str, Any]
    if isinstance(base, LibraryTokenizer):
        changes = {"json": _merged_json(base, json.loads(other.state["json"])["model"], new)}
    elif isinstance(base, SentencePieceTokenizer):
        changes = _merged_sentencepiece(base, new)
    else:
        changes = {"pieces": base.own_pieces() + new}
    return Tokenizer.from_state(base.without_added().state | changes)


def _merged_json(base: LibraryTokenizer, other_model: dict[str, Any], new: list[str]) -> str:
    definition = json.loads(base.state["json"])
    model = definition["model"]
    model["vocab"] = {piece: index for index, piece in enumerate(base.own_pieces() + new)}
    # The other's merges come last, so text that needs no new token keeps its ids.
    wanted = set(new)
    for merge in other_model.get("merges", ()):
        if "".join(merge) in wanted and all(part in model["vocab"] for part in merge):
            model["merges"].append(merge)
    return json.dumps(definition, ensure_ascii=False)


def _merged_sentencepiece(base: SentencePieceTokenizer, new: Iterable[str]) -> dict[str, Any]:
    ModelProto = importlib.import_module("sentencepiece.sentencepiece_model_pb2").ModelProto

    model = ModelProto.FromString(base.model)
    lowest = min(piece.score for piece in model.pieces)
    for piece in base.state["appended"]:
        model.pieces.add(piece=piece, type=ModelProto.SentencePiece.CONTROL)
    for piece in new:
        model.pieces.add(piece=piece, score=lowest)
    return {"model": base64.b64encode(model.SerializeToString()).decode(), "appended": []}


def as_file(tokenizer: Tokenizer, name: str) -> tuple[bytes, dict[str, Any]]:
    """The content of a file of this name, and the settings that read it back."""
    if isinstance(tokenizer, SentencePieceTokenizer):
        return tokenizer.model, {"spm_model_path": name}
    if isinstance(tokenizer, LibraryTokenizer) and name.endswith(".json"):
        return tokenizer.state["json"].encode(), {"tokenizer_path": name}
    settings = settings_like(tokenizer)
    if settings["tokenizer"] == "bpe":
        raise UerError("A BPE vocabulary needs its merges, so --output_path must end in .json.")
    pieces = [LINE_BREAKS.get(piece, piece) for piece in tokenizer.own_pieces()]
    if any(set(piece) & {"\n", "\r"} for piece in pieces):
        raise UerError("A token holds a line break, so --output_path must end in .json.")
    lines = "".join(f"{piece}\n" for piece in pieces)
    return lines.encode(), {"vocab_path": name} | settings
