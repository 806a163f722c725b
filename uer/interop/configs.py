"""Reads `--config_path`, be it a file or preset of ours, or a Hugging Face config."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uer.errors import UerError
from uer.interop.huggingface import files
from uer.resources import presets, read_config
from uer.settings import option
from uer.text.tokenizers.huggingface import is_hub_name


@dataclass
class ConfigOptions:
    """Config file"""

    config_path: str | None = option(
        None,
        "a JSON file whose keys are flag names, a preset such as bert/mini, "
        "or a Hugging Face config.json, folder or hub name",
        names="file",
    )
    pretraining_config: bool = option(
        False, "the config is for pre-training, so finetune takes only its architecture"
    )


def read_config_path(name: str) -> dict[str, Any]:
    if Path(name).is_dir() and name not in presets():
        return files.read_config(name)
    # A preset, or a typo in its name, must not wait for the network.
    if not is_hub_name(name) or difflib.get_close_matches(
        name.removesuffix("_config"), presets(), cutoff=0.85
    ):
        return read_config(name)
    try:
        return files.read_config(name)
    except UerError as error:
        raise UerError(f"--config_path {error} The presets are {', '.join(presets())}.") from None
