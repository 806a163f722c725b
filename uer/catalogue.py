"""Which options each command takes. Flags, `--help` and the flag reference all come from here."""

import difflib
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uer.errors import UerError
from uer.interop.huggingface import files
from uer.interop.huggingface.importing import settings_of
from uer.interop.uerpy import flags
from uer.plugins import PluginOptions, load_plugins
from uer.registry import TARGETS, Registry
from uer.resources import presets, read_config
from uer.settings import Settings, names_of, option
from uer.text.tokenizers.huggingface import is_hub_name

Sections = list[tuple[str, type]]


@dataclass
class ConfigOptions:
    """Config file"""

    config_path: str | None = option(
        None,
        "a JSON file whose keys are flag names, a preset such as bert/mini, "
        "or a Hugging Face config.json, folder or hub name",
    )


def sections(*classes: type) -> Sections:
    """An options class's docstring is its heading."""
    return [(str(options.__doc__), options) for options in classes]


def component_sections(registry: Registry) -> Sections:
    users: dict[type, list[str]] = {}
    for name, entry in registry.items():
        for options in [part.options for part in entry] if registry is TARGETS else [entry.Options]:
            users.setdefault(options, []).append(name)
    return [(f"{registry.noun.capitalize()} {', '.join(names)}", o) for o, names in users.items()]


def read_settings(typed: Mapping[str, Any]) -> Settings:
    """The settings with their config file read and their plugins imported."""
    settings = Settings({name: value for name, value in typed.items() if value is not None})
    if path := settings.take(ConfigOptions).config_path:
        settings.config = read_config_path(path)
        if files.is_config(settings.config):
            settings.config, settings.fallbacks = settings_of(settings.config, path)
    load_plugins(settings.take(PluginOptions).plugin)
    return settings


def read_config_path(name: str) -> dict[str, Any]:
    """The JSON that `--config_path` names, be it ours or Hugging Face's."""
    if Path(name).is_dir() and name not in presets():
        return files.read_config(name)
    # A preset, or a slip in typing one, must not wait for the network.
    if not is_hub_name(name) or difflib.get_close_matches(
        name.removesuffix("_config"), presets(), cutoff=0.85
    ):
        return read_config(name)
    try:
        return files.read_config(name)
    except UerError as error:
        raise UerError(f"--config_path {error} The presets are {', '.join(presets())}.") from None


def require_known(settings: Settings, known: Iterable[tuple[str, type]]) -> None:
    """UER-py's names count as known, and become ours, in the commands that it had."""
    names = names_of(options for _, options in known)
    if theirs := flags.their_names(names):
        for notice in flags.translate(settings, names):
            warnings.warn(notice, stacklevel=3)
    settings.reject_unknown([*names, *theirs])


def only(options: type, typed: Mapping[str, Any]) -> Any:
    """For a function that takes one options class and nothing else."""
    settings = Settings(typed)
    require_known(settings, sections(options))
    return settings.take(options)
