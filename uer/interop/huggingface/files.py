"""Reads the config, weights and tokenizer of a folder or a hub name."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from uer import storage
from uer.errors import UerError
from uer.interop.huggingface.family import Config
from uer.text.base import Tokenizer
from uer.text.choice import TokenizerChoice
from uer.text.tokenizers.huggingface import (
    CHAT_TEMPLATE,
    CONFIG_FILES,
    HuggingFaceOptions,
    folder_of,
    hub_fault,
    is_hub_name,
    read_tokenizer_config,
)

GENERATION_CONFIG = "generation_config.json"
MORE_TEMPLATES = "additional_chat_templates/*.jinja"
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class Unreachable(UerError):
    """The hub did not answer, so it may or may not have a file."""


def is_repository(name: str) -> bool:
    return Path(name).is_dir() or is_hub_name(name)


def is_config(content: dict[str, Any]) -> bool:
    """Whether a JSON object is a Hugging Face config, and not one of ours."""
    return not content.keys().isdisjoint(("model_type", "num_hidden_layers"))


def read_config(name: str) -> Config:
    path = folder_of(name) / "config.json"
    if not path.is_file():
        raise UerError(
            f"{name} has no config.json, so it is not a Hugging Face model. "
            "For one of UER's own models, name the file and not its folder."
        )
    return _read_json(path)


def read_generation_config(name: str) -> Config | None:
    path = folder_of(name, GENERATION_CONFIG) / GENERATION_CONFIG
    return _read_json(path) if path.is_file() else None


def read_tokenizer(name: str) -> Tokenizer:
    return TokenizerChoice("huggingface", HuggingFaceOptions(name)).build(())


def tokenizer_config_of(name: str) -> Config:
    """What a tokenizer's config says, such as its length limit."""
    folder = folder_of(name, "tokenizer.json", *CONFIG_FILES, CHAT_TEMPLATE, MORE_TEMPLATES)
    # As in transformers, a tokenizer.json overrules these.
    overruled = ("add_bos_token", "add_eos_token") if (folder / "tokenizer.json").is_file() else ()
    try:
        config = read_tokenizer_config(folder) | _chat_templates(folder)
        return {key: value for key, value in config.items() if key not in overruled}
    except (AttributeError, OSError, RecursionError, ValueError) as error:
        raise UerError(f"Cannot read the tokenizer's config in {name}: {error}.") from None


def _chat_templates(folder: Path) -> Config:
    """Those in files of their own, as a tokenizer's config would hold them."""
    paths = dict(zip(["default"], folder.glob(CHAT_TEMPLATE), strict=False))
    paths |= {path.stem: path for path in sorted(folder.glob(MORE_TEMPLATES))}
    named = [{"name": name, "template": path.read_text("utf-8")} for name, path in paths.items()]
    if list(paths) == ["default"]:
        return {"chat_template": named[0]["template"]}
    return {"chat_template": named} if named else {}


def read_weights(name: str, subfolder: str = "") -> dict[str, Tensor]:
    path = _weights_file(name, subfolder)
    shards: dict[str, Path | None] = {path.name: path}
    if path.suffix == ".json":
        names = sorted(set(_read_json(path).get("weight_map", {}).values()))
        shards = {shard: _file(name, subfolder + shard) for shard in names}
    weights: dict[str, Tensor] = {}
    for shard, file in shards.items():
        if not (tensors := file and read_state_dict(file)):
            raise UerError(f"{shard} of {name} is missing or holds no weights. Fetch it again.")
        weights |= tensors
    return weights


def read_state_dict(path: Path) -> dict[str, Tensor] | None:
    """None if the file holds anything but named tensors."""
    if path.suffix == ".safetensors":
        try:
            return safetensors.torch.load_file(path)
        except (OSError, safetensors.SafetensorError) as error:
            raise UerError(f"Cannot read {path}: {error}. Check the path and the file.") from None
    content = storage.load_restricted(path)
    is_flat = isinstance(content, dict) and all(isinstance(v, Tensor) for v in content.values())
    if is_flat and storage.is_torch_zip(path):
        storage.verify(path)
    return content if is_flat else None


def _weights_file(name: str, subfolder: str) -> Path:
    faults: list[UerError] = []
    for each in WEIGHT_FILES:
        try:
            if path := _file(name, subfolder + each):
                return path
        except Unreachable as fault:  # The cache may hold another form.
            faults.append(fault)
    absence = UerError(f"{name} has no {subfolder}model.safetensors or pytorch_model.bin.")
    raise faults[0] if faults else absence


def _file(name: str, file: str) -> Path | None:
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    import huggingface_hub
    from huggingface_hub import utils

    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:  # Its HTTP library, and so its errors, change with its version.
        is_unreachable = isinstance(error, utils.LocalEntryNotFoundError)
        if isinstance(error, utils.EntryNotFoundError) and not is_unreachable:
            return None
        raise (Unreachable if is_unreachable else UerError)(
            f"Cannot fetch {file} of {name} ({hub_fault(error)}). "
            "Check the network and your access."
        ) from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, RecursionError, TypeError, ValueError) as error:
        raise UerError(f"Cannot read {path} as a JSON object: {error}.") from None
