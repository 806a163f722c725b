"""The options that commands take, and the way from what a user gave to our settings."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uer import storage
from uer.interop.configs import ConfigOptions, read_config_path
from uer.interop.huggingface import files
from uer.interop.huggingface.importing import settings_of
from uer.interop.uerpy import flags as uer_py
from uer.plugins import PluginOptions, load_plugins
from uer.registry import TARGETS, Registry
from uer.settings import Origin, Settings, flags_of, names_of

Sections = list[tuple[str, type]]
"""A heading and an options class for each part of a command's `--help`."""


def headed(*classes: type) -> Sections:
    """Each options class under its docstring."""
    return [(str(options.__doc__), options) for options in classes]


def component_sections(registry: Registry) -> Sections:
    users: dict[type, list[str]] = {}
    for name, entry in registry.items():
        for options in [part.options for part in entry] if registry is TARGETS else [entry.Options]:
            users.setdefault(options, []).append(name)
    return [(f"{registry.noun.capitalize()} {', '.join(names)}", o) for o, names in users.items()]


def read_settings(typed: Mapping[str, Any]) -> Settings:
    """The typed flags with their config file. It imports the plugins that either names."""
    settings = Settings({name: value for name, value in typed.items() if value is not None})
    if path := settings.take(ConfigOptions).config_path:
        config, implied = read_config_path(path), dict[str, Any]()
        if files.is_config(config):
            config, implied = settings_of(config, path)
        settings = settings.with_layer(Origin.CONFIG, config).with_layer(
            Origin.FOREIGN_CONFIG, implied
        )
    load_plugins(settings.take(PluginOptions).plugin)
    return settings


def checked(settings: Settings, sections: Sections) -> Settings:
    """Translates UER-py's flags, in the commands that it had, and refuses what is amiss."""
    ours = names_of(options for _, options in sections)
    if theirs := uer_py.their_names(ours):
        settings, notices = uer_py.translate(settings, ours)
        for notice in notices:
            warnings.warn(notice, stacklevel=3)
    settings.reject_unknown([*ours, *theirs])
    require_outputs_apart(settings, sections)
    return settings


def require_outputs_apart(settings: Settings, sections: Sections) -> None:
    """No command may write to a file that it reads."""
    given, paths = settings.given, dict[str, dict[str, list[str]]](file={}, output={})
    for flag in (flag for _, options in sections for flag in flags_of(options)):
        if flag.names in paths and (value := flag.parse(given.get(flag.name, flag.default))):
            paths[flag.names][flag.name] = value if flag.is_list else [value]
    for name, (output,) in paths["output"].items():
        storage.require_apart(Path(output), name, paths["file"])
