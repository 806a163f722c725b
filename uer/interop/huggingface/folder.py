"""Writes an export: all of it or nothing, and only over an earlier one."""

import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import safetensors
import safetensors.torch
import torch

from uer.errors import RunError, UerError, suggestion
from uer.interop.huggingface.card import is_unedited, model_card
from uer.interop.huggingface.exporting import Converted, convert
from uer.interop.huggingface.families import FAMILIES
from uer.interop.huggingface.files import GENERATION_CONFIG
from uer.interop.huggingface.modules import MODULE_FILES, module_files
from uer.interop.huggingface.tokenizer_files import as_json, tokenizer_files
from uer.model.model_file import ModelFile
from uer.settings import option
from uer.storage import nearest_folder

CARD, CONFIG = "README.md", "config.json"
WEIGHT_FILES = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.txt")


@dataclass
class ExportOptions:
    """Export"""

    output_path: str = option("out/exported", "the folder to write")
    family: str | None = option(None, f"{', '.join(FAMILIES)}; by default the one that fits")
    encoder_only: bool = option(False, "leave out every head")
    dtype: Literal["fp32", "bf16"] = option("fp32", "the precision of the weights")
    max_shard_mb: float = option(
        2000.0, "weights of more megabytes go into several files", minimum=1e-3
    )

    def __post_init__(self) -> None:
        if self.family and self.family not in FAMILIES:
            raise UerError(
                f"--family must be one of {', '.join(FAMILIES)}, not {self.family!r}."
                + suggestion(self.family, FAMILIES)
            )


@dataclass(frozen=True)
class Exported:
    """What was written. It also serves as the folder's path."""

    path: Path
    architecture: str
    left_out: list[str]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


def write_folder(file: ModelFile, options: ExportOptions) -> Exported:
    converted, path = convert(file, options.family, options.encoder_only), Path(options.output_path)
    folder = path.resolve()
    _require_replaceable(folder, str(path))
    files = tokenizer_files(file, converted) | module_files(file, converted.options.hidden_size)
    config = converted.config | {"dtype": str(DTYPES[options.dtype]).removeprefix("torch.")}
    files |= {CONFIG: as_json(config), CARD: model_card(file, converted, folder.name)}
    files |= {GENERATION_CONFIG: as_json(converted.generation)} if converted.generation else {}
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            for name, content in files.items():
                (new / name).parent.mkdir(exist_ok=True)
                (new / name).write_bytes(content)
            _write_weights(converted, options, new)
            for each in filter(Path.is_file, new.rglob("*")):
                with each.open("rb") as written:
                    os.fsync(written.fileno())
            if folder.exists():
                folder.rename(Path(scratch, "old"))
            new.rename(folder)
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(f"Cannot write {path}: {error}.") from None
    return Exported(path, converted.architecture, converted.left_out)


def _write_weights(converted: Converted, options: ExportOptions, folder: Path) -> None:
    """Tensors that need converting exist one shard at a time."""
    dtype, shards = DTYPES[options.dtype], [dict[str, int]()]
    for name, link in converted.links.items():
        size = link.size * dtype.itemsize
        if shards[-1] and sum(shards[-1].values()) + size > options.max_shard_mb * 1e6:
            shards.append({})
        shards[-1][name] = size
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        part = f"-{number:05}-of-{len(shards):05}" if len(shards) > 1 else ""
        path, tensors, seen = folder / f"model{part}.safetensors", {}, set()
        for name in shard:
            tensor = converted.links[name].join(converted.weights, dtype)
            # The library refuses two names for the same memory.
            tensors[name] = tensor.clone() if tensor.data_ptr() in seen else tensor
            seen.add(tensor.data_ptr())
        safetensors.torch.save_file(tensors, path, {"format": "pt"})
        shutil.copymode(folder / CONFIG, path)  # It makes its file private, whatever the umask.
        places |= dict.fromkeys(shard, path.name)
    if len(shards) > 1:
        total = sum(sum(shard.values()) for shard in shards)
        index = {"metadata": {"total_size": total}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_bytes(as_json(index))


def _require_replaceable(folder: Path, name: str) -> None:
    nearest_folder(folder / CONFIG)
    if folder.is_mount() or folder == Path.cwd():
        raise UerError(f"An export replaces its whole folder. Name a new one inside {name}.")
    is_export = (folder / CARD).is_file() and is_unedited((folder / CARD).read_bytes())
    present = (each.relative_to(folder).as_posix() for each in folder.rglob("*"))
    usual = (CARD, CONFIG, GENERATION_CONFIG, *TOKENIZER_FILES)
    others = (each for each in present if not (is_export and each in usual))
    if not all(
        is_export and (WEIGHT_FILES.fullmatch(n) or MODULE_FILES.fullmatch(n)) for n in others
    ):
        raise UerError(
            f"{name} holds files that are not those of an unedited export, so it is not replaced. "
            "Choose another --output_path, or delete it."
        )
