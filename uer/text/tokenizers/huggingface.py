"""Any Hugging Face tokenizer: a tokenizer.json, a folder that holds one, or a hub name."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, implementations, normalizers, pre_tokenizers

from uer.errors import UerError
from uer.registry import register_tokenizer
from uer.settings import option
from uer.text.files import read_lines
from uer.text.library import LibraryTokenizer

USUAL_SPELLINGS = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<s>", "<bos>", "<|endoftext|>", "</s>"),
    "sep": ("[SEP]", "</s>", "<eos>", "<|endoftext|>"),
    "mask": ("[MASK]", "<mask>"),
}
CONFIG_KEYS = {"cls": ("cls_token", "bos_token"), "sep": ("sep_token", "eos_token")}
CONFIG_FILES = ("special_tokens_map.json", "tokenizer_config.json")
CHAT_TEMPLATE = "chat_template.jinja"
NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# Other classes keep the same vocabulary files, but split words in code of their own.
PLAIN_CLASSES = re.compile("(Bert|DistilBert|Electra|GPT2|Roberta)Tokenizer(Fast)?")
# What `clean_up_tokenization_spaces` joins to the word before it.
CLITICS = (".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re")
FILE_ENDING = re.compile(r"\.(bin|pt|pth|ckpt|safetensors|json|txt|model)(-\w+)?$")


class NoTokenizer(UerError):
    """A folder holds none of the files that define a tokenizer."""


@dataclass
class HuggingFaceOptions:
    tokenizer_path: str | None = option(
        None, "a Hugging Face tokenizer: file, folder or hub name", names="file"
    )


@register_tokenizer("huggingface")
class HuggingFaceTokenizer(LibraryTokenizer):
    Options = HuggingFaceOptions

    @classmethod
    def build_state(cls, options: HuggingFaceOptions, sample: Iterable[str]) -> dict[str, Any]:
        name = options.tokenizer_path
        if not name:
            raise UerError("The huggingface tokenizer needs --tokenizer_path.")
        file = Path(name)
        if not file.is_file():
            file = (
                folder_of(name, "tokenizer.json", CHAT_TEMPLATE, *CONFIG_FILES) / "tokenizer.json"
            )
        try:
            config = read_tokenizer_config(file.parent)
            if file.is_file():
                backend = tokenizers.Tokenizer.from_str(file.read_text("utf-8-sig"))
                _add_tokens(backend, config, {})
            else:
                backend = _from_vocabulary(name, config)
            _configure(backend, config, _read(file.parent / "config.json").get("model_type"))
        except UerError:
            raise
        except Exception as error:  # The library raises nothing more specific.
            raise UerError(
                f"Cannot read the Hugging Face tokenizer {name}: {error}. "
                "For a plain vocabulary file, use --vocab_path."
            ) from None
        special = find_special(backend, name, config)
        state = cls.state_of(backend, special)
        if config.get("chat_template") or (file.parent / CHAT_TEMPLATE).is_file():
            # A chat corpus spells the markers that open and close its turns.
            state["chat_markers"] = sorted({special["cls"], special["sep"]})
        return state

    def decode(self, ids: Iterable[int], *, exact: bool = False) -> str:
        if not (exact and self.encodes_whitespace):
            return super().decode(ids, exact=exact)
        # All at once, since a decoder may strip the space at the start of each part.
        return self.verbatim_backend.decode(list(map(int, ids)), skip_special_tokens=False)


def is_hub_name(name: str) -> bool:
    """Whether this is no local path, and is spelled as the hub spells its models."""
    spelled = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII)
    return bool(spelled) and not FILE_ENDING.search(name) and not os.path.lexists(name)


def folder_of(name: str, *small_files: str) -> Path:
    """A local folder, or the cache of a hub name with whichever of these files the hub has."""
    if Path(name).is_dir():
        return Path(name)
    if not is_hub_name(name):
        raise UerError(f"{name}: no such file or folder. Check the path.")
    import huggingface_hub
    from huggingface_hub import utils

    shows_bars = not utils.are_progress_bars_disabled()
    try:
        if shows_bars:
            utils.disable_progress_bars()
        # The client warns if nothing matches, and every model has a config.json.
        wanted = ["config.json", *small_files]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # Its HTTP library, and so its errors, change with its version.
        raise UerError(
            f"{name}: no such file or folder, and the Hugging Face hub did not supply it "
            f"({hub_fault(error)}). Check the name, the network and your access."
        ) from None
    finally:
        if shows_bars:
            utils.enable_progress_bars()


def hub_fault(error: BaseException) -> str:
    """The client reports a failed connection as a file that its cache lacks."""
    if isinstance(error, FileNotFoundError) and error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def read_tokenizer_config(folder: Path) -> dict[str, Any]:
    return {key: value for each in CONFIG_FILES for key, value in _read(folder / each).items()}


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _from_vocabulary(name: str, config: Mapping[str, Any]) -> tokenizers.Tokenizer:
    """The tokenizer of a model that predates tokenizer.json."""
    folder = folder_of(name, "vocab.txt", "vocab.json", "merges.txt", "added_tokens.json")
    words, pieces, merges = (folder / each for each in ("vocab.txt", "vocab.json", "merges.txt"))
    built: implementations.BaseTokenizer
    if pieces.is_file() and merges.is_file():
        built = implementations.ByteLevelBPETokenizer(str(pieces), str(merges))
    elif words.is_file():
        ids = {piece: index for index, piece in enumerate(read_lines(str(words)))}
        built = implementations.BertWordPieceTokenizer(ids)
    else:
        raise NoTokenizer(
            f"{name} has no tokenizer.json, vocab.txt, or vocab.json with merges.txt. Name its "
            "tokenizer with --tokenizer_path, --vocab_path or --spm_model_path."
        )
    kind = config.get("tokenizer_class") or _read(folder / "config.json").get("tokenizer_class")
    if (kind and not PLAIN_CLASSES.fullmatch(kind)) or config.get("do_basic_tokenize") is False:
        raise UerError(
            f"{name} has no tokenizer.json, and UER cannot split words as its "
            f"{kind or 'do_basic_tokenize'} does. Save a tokenizer.json beside the model."
        )
    backend = tokenizers.Tokenizer.from_str(built.to_str())
    _add_tokens(backend, config, _read(folder / "added_tokens.json"))
    return backend


def _add_tokens(
    backend: tokenizers.Tokenizer, config: Mapping[str, Any], ids: Mapping[str, int]
) -> None:
    """Those that the config declares, or `ids` lists, and the tokenizer has not added yet."""
    added = {index: {"content": token} for token, index in ids.items()}
    added |= {int(i): token for i, token in config.get("added_tokens_decoder", {}).items()}
    new = sorted(added.keys() - _declared(backend).values())
    backend.add_tokens([tokenizers.AddedToken(**added[index]) for index in new])


def _declared(backend: tokenizers.Tokenizer) -> dict[str, int]:
    return {token.content: index for index, token in backend.get_added_tokens_decoder().items()}


def _configure(
    backend: tokenizers.Tokenizer, config: Mapping[str, Any], model_type: str | None
) -> None:
    """As in transformers, what tokenizer_config.json states beats tokenizer.json."""
    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        for key in NORMALIZER_KEYS.keys() & config.keys():
            setattr(backend.normalizer, NORMALIZER_KEYS[key], config[key])
    kind = str(config.get("tokenizer_class")).removesuffix("Fast")
    if model_type == "mistral":  # There, transformers takes tokenizer.json as it is.
        return
    if kind == "T5Tokenizer":  # As in SentencePiece, a space before a marker or the end is dropped.
        splits = pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()
        backend.pre_tokenizer = pre_tokenizers.Sequence(list(splits))
    elif kind == "GPT2Tokenizer" and _steps(backend) == ["Digits", "ByteLevel"]:
        backend.pre_tokenizer = backend.pre_tokenizer[1]
    elif kind == "LlamaTokenizer" and getattr(backend.model, "byte_fallback", False):
        scheme = "always" if config.get("legacy") else "first"
        scheme = "never" if config.get("add_prefix_space") is False else scheme
        backend.normalizer = None
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    if config.get("clean_up_tokenization_spaces") and kind == "T5Tokenizer":
        joins = (decoders.Replace(f" {each}", each.strip()) for each in CLITICS)
        backend.decoder = decoders.Sequence([decoders.Metaspace(), decoders.Fuse(), *joins])
    spaced = config.get("add_prefix_space")
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel) and spaced is not None:
        backend.pre_tokenizer.add_prefix_space = spaced


def _steps(backend: tokenizers.Tokenizer) -> list[str]:
    state = json.loads(backend.pre_tokenizer.__getstate__()) if backend.pre_tokenizer else {}
    return [step["type"] for step in state.get("pretokenizers", [])]


def find_special(
    backend: tokenizers.Tokenizer, name: str, config: Mapping[str, Any] | None = None
) -> dict[str, int]:
    """Each role's id: the token that the tokenizer's config names, or else a usual spelling."""
    special = {}
    usual: tuple[str, ...]
    for role, usual in USUAL_SPELLINGS.items():
        keys = CONFIG_KEYS.get(role, (f"{role}_token",))
        named = [config[key] for key in keys if config and key in config]
        if named and not any(named):  # It has none, so a spelling such as <s> is ordinary text.
            usual = tuple(token for token in usual if token in _declared(backend))
        tokens = [each["content"] if isinstance(each, dict) else each for each in named if each]
        ids = (backend.token_to_id(token) for token in (*tokens, *usual))
        if (found := next((index for index in ids if index is not None), None)) is not None:
            special[role] = found
    if not {"cls", "sep"} <= special.keys():
        raise UerError(
            f"The tokenizer {name} has no tokens for the start and end of a text. "
            "Add [CLS] and [SEP] to it."
        )
    return special
