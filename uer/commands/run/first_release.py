"""The defaults that release 0.1.0 had, with which the runs that it began go on."""

from collections.abc import Mapping
from typing import Any

from uer.interop.configs import ConfigOptions
from uer.resources import preset_of
from uer.settings import Origin, Settings

DEFAULTS = {"init": "bert", "embedding_rate_scale": 1, "framing_version": None}
MODERN = {"init": "modern", "optimizer": "adamw", "adam_beta2": 0.98, "scheduler": "linear"}
MODERN |= {"warmup": 0.05, "dropout": 0, "embedding_rate_scale": 3, "decay_share": 0.3}
PRESETS: dict[str, dict[str, Any]] = {
    "bert/tiny": {"learning_rate": 5e-4},
    "elmo/mini": {"learning_rate": 3e-3},
    "elmo/base": {"learning_rate": 1e-3},
    "gatedcnn/mini": {"learning_rate": 2e-3},
    "gatedcnn/base": {"learning_rate": 5e-4},
    "gpt2/mini": {"learning_rate": 2e-3},
    "gpt2/small": {"learning_rate": 6e-4},
    "transformer/mini": {"learning_rate": 1e-3},
    "transformer/base": {"learning_rate": 7e-4, "warmup": 0.04, "adam_beta2": 0.98},
    "recipes/modern_tiny": MODERN | {"learning_rate": 3e-3, "batch_size": 16},
    "recipes/modern_mini": MODERN | {"learning_rate": 2e-3, "batch_size": 16},
    "recipes/modern_small": MODERN | {"learning_rate": 1e-3},
    "recipes/modern_base": MODERN | {"learning_rate": 5e-4, "batch_size": 64},
}


def with_its_defaults(settings: Settings, stored: Mapping[str, Any]) -> Settings:
    """Its files do not say what was typed, so a value that was then the default counts as one."""
    preset = PRESETS.get(preset_of(settings.take(ConfigOptions).config_path) or "", {})
    kept = {k: value for k, value in (DEFAULTS | preset).items() if stored.get(k, value) == value}
    return settings.without(Origin.CONFIG, kept.keys() & preset).extended(Origin.RESUMED, kept)
