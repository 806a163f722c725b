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
from uer.text.tokenizers.huggingface import HuggingFaceOptions, folder_of, is_hub_name

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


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


def read_tokenizer(name: str) -> Tokenizer:
    return TokenizerChoice("huggingface", HuggingFaceOptions(name)).build(())


def read_weights(name: str) -> dict[str, Tensor]:
    path = next(filter(None, (_file(name, each) for each in WEIGHT_FILES)), None)
    if path is None:
        raise UerError(f"{name} has no model.safetensors or pytorch_model.bin that can be fetched.")
    shards: dict[str, Path | None] = {path.name: path}
    if path.suffix == ".json":
        names = sorted(set(_read_json(path).get("weight_map", {}).values()))
        shards = {shard: _file(name, shard) for shard in names}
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


def _file(name: str, file: str) -> Path | None:
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    import huggingface_hub.errors

    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except huggingface_hub.errors.EntryNotFoundError:
        return None
    except Exception as error:  # Its HTTP library, and so its errors, change with its version.
        raise UerError(f"Cannot fetch {file} of {name}: {str(error).splitlines()[0]}") from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, RecursionError, TypeError, ValueError) as error:
        raise UerError(f"Cannot read {path} as a JSON object: {error}.") from None
