"""Writes an export: all of it or nothing, and only over an earlier one."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch

from uer.errors import RunError, UerError, suggestion
from uer.interop.huggingface.card import is_unedited, model_card
from uer.interop.huggingface.exporting import convert
from uer.interop.huggingface.families import FAMILIES
from uer.interop.huggingface.modules import MODULE_FILES, module_files
from uer.interop.huggingface.tokenizer_files import as_json, tokenizer_files
from uer.model.model_file import ModelFile
from uer.settings import option
from uer.storage import nearest_folder

CARD, CONFIG, WEIGHTS = "README.md", "config.json", "model.safetensors"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.txt")


@dataclass
class ExportOptions:
    """Export"""

    output_path: str = option("out/exported", "the folder to write")
    family: str | None = option(None, f"{', '.join(FAMILIES)}; by default the one that fits")
    encoder_only: bool = option(False, "leave out every head")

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
    files |= {CONFIG: as_json(converted.config), CARD: model_card(file, converted, folder.name)}
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            for name, content in files.items():
                (new / name).parent.mkdir(exist_ok=True)
                (new / name).write_bytes(content)
            safetensors.torch.save_file(converted.tensors, new / WEIGHTS, {"format": "pt"})
            # The library makes its file private, whatever the umask.
            shutil.copymode(new / CONFIG, new / WEIGHTS)
            for each in filter(Path.is_file, new.rglob("*")):
                with each.open("rb") as written:
                    os.fsync(written.fileno())
            if folder.exists():
                folder.rename(Path(scratch, "old"))
            new.rename(folder)
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(f"Cannot write {path}: {error}.") from None
    return Exported(path, converted.architecture, converted.left_out)


def _require_replaceable(folder: Path, name: str) -> None:
    nearest_folder(folder / CONFIG)
    if folder.is_mount() or folder == Path.cwd():
        raise UerError(f"An export replaces its whole folder. Name a new one inside {name}.")
    is_export = (folder / CARD).is_file() and is_unedited((folder / CARD).read_bytes())
    present = (each.relative_to(folder).as_posix() for each in folder.rglob("*"))
    usual = (CARD, CONFIG, WEIGHTS, *TOKENIZER_FILES)
    if not all(is_export and (each in usual or MODULE_FILES.fullmatch(each)) for each in present):
        raise UerError(
            f"{name} holds files that are not those of an unedited export, so it is not replaced. "
            "Choose another --output_path, or delete it."
        )
