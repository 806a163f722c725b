"""`uer.export`: a model as a folder that transformers loads."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uer.catalogue import Sections, only, read_settings, require_known, sections
from uer.errors import UerError, suggestion
from uer.interop.huggingface.exporting import convert
from uer.interop.huggingface.families import FAMILIES
from uer.interop.huggingface.folder import write_folder
from uer.interop.loading import open_model
from uer.model.model_file import ModelFile
from uer.plugins import PluginOptions
from uer.settings import option


@dataclass
class ExportSource:
    """Model"""

    load_model_path: str = option("out/model.bin", "a model or a checkpoint")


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


def export_sections() -> Sections:
    return sections(ExportSource, ExportOptions, PluginOptions)


def export(
    load_model_path: str | os.PathLike[str] | None = None,
    output_path: str | os.PathLike[str] | None = None,
    **typed: Any,
) -> Exported:
    """Writes a Hugging Face folder. Keywords are the flags of `uer export`."""
    paths = {"load_model_path": load_model_path, "output_path": output_path}
    settings = read_settings(typed | paths)
    require_known(settings, export_sections())
    options = settings.take(ExportOptions)
    return _write(open_model(settings.take(ExportSource).load_model_path), options)


def export_file(file: ModelFile, output_path: str | os.PathLike[str], **typed: Any) -> Exported:
    """As `export`, for a model that is already open."""
    return _write(file, only(ExportOptions, typed | {"output_path": output_path}))


def _write(file: ModelFile, options: ExportOptions) -> Exported:
    converted, path = convert(file, options.family, options.encoder_only), Path(options.output_path)
    write_folder(file, converted, path)
    return Exported(path, converted.architecture, converted.left_out)
