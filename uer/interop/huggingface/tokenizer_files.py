"""A tokenizer as the files that AutoTokenizer reads."""

import json
import re
import warnings
from typing import Any

import tokenizers
from tokenizers import normalizers, processors

from uer.errors import UerError
from uer.interop.huggingface.exporting import Converted
from uer.interop.huggingface.published import Published
from uer.model.model_file import ModelFile
from uer.text.base import Tokenizer
from uer.text.library import LibraryTokenizer, with_special
from uer.text.template import Template
from uer.text.tokenizers.huggingface import NORMALIZER_KEYS
from uer.text.tokenizers.sentencepiece import SentencePieceTokenizer


def tokenizer_files(file: ModelFile, converted: Converted) -> dict[str, bytes]:
    """Each file's name and content. Texts are read and framed as they were in training."""
    tokenizer, options = file.schema.tokenizer, converted.options
    if converted.config["model_type"] == "qwen2" != file.settings.get("family"):
        warnings.warn(
            "AutoTokenizer gives every qwen2 model Qwen's own rules for splitting text. Load this "
            "one's tokenizer with PreTrainedTokenizerFast.",
            stacklevel=2,
        )
    template = tokenizer.template
    if options.segments_num < 2:
        template = template._replace(second_segment=0)
    if converted.pipeline == "text-generation":  # A prompt must stay open.
        template = template._replace(end=())
    # Only a prompt may spell `[MASK]` or `[SEP]`. In any other text they are text, as in a corpus.
    takes_prompts = converted.pipeline == "fill-mask" or converted.generation is not None
    splits = not (file.reads_verbatim or takes_prompts)
    spelled = {role: tokenizer.pieces[index] for role, index in tokenizer.special.items()}
    spelled |= {"bos": spelled["cls"], "eos": spelled["sep"]}
    stated = Published.of(file.settings).tokenizer
    if "eos_token" in stated:  # A source that names its tokens gets none that it did not name.
        spelled = {role: p for role, p in spelled.items() if role not in ("cls", "sep", "bos")}
    named = {f"{role}_token": piece for role, piece in spelled.items()} | stated
    unlisted = {
        *(piece for key, piece in named.items() if key.endswith("_token")),
        *(tokenizer.pieces[i] for i in tokenizer.text_markers if splits),
    }
    segments = ["token_type_ids"] if options.segments_num > 1 else []
    longest = file.settings.get("published_limit", options.max_seq_length)
    if converted.pipeline == "text-classification":  # `predict` cuts at the training length too.
        longest = file.settings.get("seq_length", longest)
    config = named | {
        "additional_special_tokens": [p for p in tokenizer.markers if p not in unlisted],
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "model_max_length": longest,
        "split_special_tokens": splits,
    }
    if isinstance(tokenizer, LibraryTokenizer):
        files, own = _library_files(tokenizer, template, splits)
    elif isinstance(tokenizer, SentencePieceTokenizer):
        files, own = _sentencepiece_files(tokenizer, template)
    else:
        raise UerError(
            f"--tokenizer {tokenizer.state['name']} is Python code, which a Hugging Face folder "
            "cannot hold. Train with a built-in tokenizer."
        )
    return files | {"tokenizer_config.json": as_json(config | own)}


def as_json(content: Any) -> bytes:
    return f"{json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False)}\n".encode()


def _library_files(
    tokenizer: LibraryTokenizer, template: Template, splits: bool
) -> tuple[dict[str, bytes], dict[str, Any]]:
    definition = json.loads(tokenizer.verbatim_backend.to_str())
    definition = with_special(definition, tokenizer.text_markers, not splits)
    backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
    backend.post_processor = _post_processor(tokenizer, template)
    if splits and tokenizer.state["name"] == "space":
        # A word that is spelled like a marker would be found in the vocabulary.
        words = rf"(?<!\S)({'|'.join(map(re.escape, tokenizer.markers))})(?!\S)"
        unknown = tokenizer.pieces[tokenizer.id("unk")]
        backend.normalizer = normalizers.Replace(tokenizers.Regex(words), unknown)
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


def _post_processor(tokenizer: Tokenizer, template: Template) -> processors.PostProcessor:
    parts = {"start": template.start, "between": template.between, "end": template.end}
    markers = [
        {"id": name, "ids": list(ids), "tokens": [tokenizer.pieces[index] for index in ids]}
        for name, ids in parts.items()
    ]
    second = template.second_segment
    pair = f"start $A between $B:{second} end:{second}"
    return processors.TemplateProcessing("start $A end", pair, markers)


def _sentencepiece_files(
    tokenizer: SentencePieceTokenizer, template: Template
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """transformers runs the model itself, since a tokenizer.json would normalise differently."""
    added = {
        index: {"content": tokenizer.pieces[index], "special": True}
        for index in tokenizer.is_special.nonzero()[0].tolist()
    }
    pattern = "cls_sep" if template.end else "bos" if template.start else "none"
    if len(template.between) > 1:
        pattern = "cls_double_sep"
    return {"tokenizer.model": tokenizer.model}, {
        "tokenizer_class": "SentencePieceBackend",
        "added_tokens_decoder": added,
        "special_tokens_pattern": pattern,
        "token_type_ids_pattern": "bert_style" if template.second_segment else "all_zeros",
    }
