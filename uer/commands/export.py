"""`uer export`: a model as a folder that transformers loads."""

import os
from dataclasses import dataclass
from typing import Any

from uer.commands.flags import Sections, checked, headed, read_settings
from uer.interop.huggingface.folder import Exported, ExportOptions, write_folder
from uer.interop.loading import open_model
from uer.plugins import PluginOptions
from uer.settings import option


@dataclass
class ExportSource:
    """Model"""

    load_model_path: str = option("out/model.bin", "a model or a checkpoint")


def sections() -> Sections:
    return headed(ExportSource, ExportOptions, PluginOptions)


def export(
    load_model_path: str | os.PathLike[str] | None = None,
    output_path: str | os.PathLike[str] | None = None,
    **typed: Any,
) -> Exported:
    """Writes a Hugging Face folder. Keywords are the flags of `uer export`."""
    paths = {"load_model_path": load_model_path, "output_path": output_path}
    settings = checked(read_settings(typed | paths), sections())
    options = settings.take(ExportOptions)
    return write_folder(open_model(settings.take(ExportSource).load_model_path), options)


def main(**typed: Any) -> None:
    exported = export(**typed)
    print(f"Wrote {exported.path} as {exported.architecture}.")
    if exported.left_out:
        print(f"It has no place for {', '.join(exported.left_out)}.")
