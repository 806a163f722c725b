"""Any Hugging Face tokenizer: a tokenizer.json, a folder that holds one, or a hub name."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from uer.config import option
from uer.errors import UerError
from uer.registry import register_tokenizer
from uer.text.library import LibraryTokenizer

USUAL_SPELLINGS = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<s>", "<bos>", "<|endoftext|>", "</s>"),
    "sep": ("[SEP]", "</s>", "<eos>", "<|endoftext|>"),
    "mask": ("[MASK]", "<mask>"),
}
CONFIG_KEYS = {"cls": ("cls_token", "bos_token"), "sep": ("sep_token", "eos_token")}


@dataclass
class HuggingFaceOptions:
    tokenizer_path: str | None = option(None, "a Hugging Face tokenizer: file, folder or hub name")


@register_tokenizer("huggingface")
class HuggingFaceTokenizer(LibraryTokenizer):
    Options = HuggingFaceOptions

    @classmethod
    def build_state(cls, options: HuggingFaceOptions, sample: Iterable[str]) -> dict[str, Any]:
        name = options.tokenizer_path
        if not name:
            raise UerError("The huggingface tokenizer needs --tokenizer_path.")
        file = Path(name) if Path(name).is_file() else _folder(name) / "tokenizer.json"
        config = file.with_name("tokenizer_config.json")
        try:
            backend = tokenizers.Tokenizer.from_str(file.read_text("utf-8-sig"))
            named = json.loads(config.read_bytes()) if config.is_file() else {}
        except Exception as error:  # The library raises nothing more specific.
            raise UerError(
                f"--tokenizer_path {name}: cannot read a tokenizer.json ({error}). "
                "For a plain vocabulary file, use --vocab_path."
            ) from None
        return cls.state_of(backend, find_special(backend, name, named))


def _folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    if name.endswith(".json") or name.startswith((".", "/")):
        raise UerError(f"--tokenizer_path {name}: no such file or folder.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns="tokenizer*.json"))
    except (OSError, ValueError) as error:
        raise UerError(
            f"--tokenizer_path {name}: no such file or folder, and the hub did not supply it "
            f"({str(error).splitlines()[0]})."
        ) from None


def find_special(
    backend: tokenizers.Tokenizer, name: str, config: Mapping[str, Any] | None = None
) -> dict[str, int]:
    """Each role's id: the token that the tokenizer's config names, or else a usual spelling."""
    special = {}
    for role, usual in USUAL_SPELLINGS.items():
        named = [(config or {}).get(key) for key in CONFIG_KEYS.get(role, (f"{role}_token",))]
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
