"""A tokenizer as the files that AutoTokenizer reads."""

import json
from typing import Any

import tokenizers
from tokenizers import normalizers, processors

from uer.errors import UerError
from uer.nn.options import TransformerOptions
from uer.text.base import Tokenizer
from uer.text.library import LibraryTokenizer
from uer.text.tokenizers.huggingface import NORMALIZER_KEYS
from uer.text.tokenizers.sentencepiece import SentencePieceTokenizer


def tokenizer_files(tokenizer: Tokenizer, options: TransformerOptions) -> dict[str, bytes]:
    """Each file's name and content. Texts are framed as they were in training."""
    spelled = {role: tokenizer.pieces[index] for role, index in tokenizer.special.items()}
    spelled |= {"bos": spelled["cls"], "eos": spelled["sep"]}
    segments = ["token_type_ids"] if options.segments_num > 1 else []
    config = {f"{role}_token": piece for role, piece in spelled.items()} | {
        "additional_special_tokens": [p for p in _markers(tokenizer) if p not in spelled.values()],
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "model_max_length": options.max_seq_length,
    }
    if isinstance(tokenizer, LibraryTokenizer):
        files, own = _library_files(tokenizer, options)
    elif isinstance(tokenizer, SentencePieceTokenizer):
        files, own = _sentencepiece_files(tokenizer, options)
    else:
        raise UerError(
            f"--tokenizer {tokenizer.state['name']} is Python code, which a Hugging Face folder "
            "cannot hold. Train with a built-in tokenizer."
        )
    return files | {"tokenizer_config.json": as_json(config | own)}


def as_json(content: dict[str, Any]) -> bytes:
    return f"{json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False)}\n".encode()


def _markers(tokenizer: Tokenizer) -> list[str]:
    return [tokenizer.pieces[index] for index in tokenizer.is_special.nonzero()[0]]


def _library_files(
    tokenizer: LibraryTokenizer, options: TransformerOptions
) -> tuple[dict[str, bytes], dict[str, Any]]:
    backend = _with_markers(tokenizer)
    backend.post_processor = _framing(tokenizer, options)
    files = {"tokenizer.json": backend.to_str().encode()}
    if not tokenizer.ranking() and not any("\n" in piece for piece in tokenizer.pieces):
        files["vocab.txt"] = "".join(f"{piece}\n" for piece in tokenizer.pieces).encode()
    # A family's own class would replace the definition's rules with those usual for the family.
    config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        config |= {key: getattr(backend.normalizer, name) for key, name in NORMALIZER_KEYS.items()}
    if isinstance(backend.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel):
        config["add_prefix_space"] = backend.pre_tokenizer.add_prefix_space
    return files, config


def _with_markers(tokenizer: LibraryTokenizer) -> tokenizers.Tokenizer:
    """A backend that recognises the special tokens in a text, with the ids that we give them."""
    definition = tokenizer.definition()
    vocabulary = definition["model"]["vocab"]
    if isinstance(vocabulary, dict):
        # New tokens are numbered from the vocabulary's size, so it must have no gaps.
        own = tokenizer.pieces[: max(vocabulary.values()) + 1]
        vocabulary |= {piece: index for index, piece in enumerate(own)}
    backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
    # As in `uer fill-mask`, the mask takes the space before it.
    mask = tokenizer.special.get("mask")
    backend.add_special_tokens(
        [
            tokenizers.AddedToken(
                piece, lstrip=tokenizer.piece_ids[piece] == mask, normalized=False
            )
            for piece in _markers(tokenizer)
        ]
    )
    return backend


def _framing(tokenizer: Tokenizer, options: TransformerOptions) -> processors.PostProcessor | None:
    start, end = tokenizer.id("cls"), tokenizer.id("sep")
    second = int(options.segments_num > 1)
    single, pair = "cls $A sep", f"cls $A sep $B:{second} sep:{second}"
    if options.mask == "causal":
        # A prompt must stay open. GPT-2, whose one marker only separates texts, gets none.
        single, pair = ("cls $A", "cls $A sep $B") if start != end else ("$A", "$A $B")
    markers = [
        {"id": role, "ids": [index], "tokens": [tokenizer.pieces[index]]}
        for role, index in (("cls", start), ("sep", end))
    ]
    return processors.TemplateProcessing(single, pair, markers)


def _sentencepiece_files(
    tokenizer: SentencePieceTokenizer, options: TransformerOptions
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """transformers runs the model itself, since a tokenizer.json would normalise differently."""
    added = {
        index: {"content": tokenizer.pieces[index], "special": True}
        for index in tokenizer.is_special.nonzero()[0].tolist()
    }
    return {"tokenizer.model": tokenizer.model}, {
        "tokenizer_class": "SentencePieceBackend",
        "added_tokens_decoder": added,
        "special_tokens_pattern": "bos" if options.mask == "causal" else "cls_sep",
        "token_type_ids_pattern": "bert_style" if options.segments_num > 1 else "all_zeros",
    }
