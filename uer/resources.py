"""What a run can draw on: the presets and sample corpora that ship with it, and the cores."""

import collections
import json
import os
from pathlib import Path
from typing import Any

from uer.errors import UerError, suggestion


def core_count() -> int:
    """Of those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shipped(folder: str) -> Path:
    """`models` or `corpora`: inside the package in a wheel, beside it in a clone."""
    package = Path(__file__).resolve().parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def sample_corpus(layout: str) -> Path:
    sample = next(shipped("corpora").glob(f"{layout}.*"), None)
    if sample is None:
        raise UerError(f"No bundled sample has the {layout} layout. Give data of your own.")
    return sample


def presets() -> dict[str, Path]:
    root = shipped("models")
    return {
        _preset_name(path.relative_to(root).as_posix()): path
        for path in sorted(root.glob("*/*.json"))
    }


def _preset_name(path: str) -> str:
    return path.removeprefix("models/").removesuffix(".json").removesuffix("_config")


def preset_of(config_path: str | Path | None) -> str | None:
    """The preset that this names, however its path is spelled."""
    path, known = Path(config_path or ""), presets()
    names = [_preset_name(path.as_posix()), *(n for n in known if known[n] == path.resolve())]
    return next((name for name in names if name in known), None)


def read_config(name: str) -> dict[str, Any]:
    """The settings in a JSON file or in a preset such as `bert/mini`."""
    path = Path(name) if Path(name).is_file() else presets().get(_preset_name(name))
    if path is None:
        raise UerError(
            f"--config_path {name}: no such file or preset.{suggestion(name, presets())} "
            f"The presets are {', '.join(presets())}."
        )
    try:
        config = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except RecursionError:
        raise UerError(f"{path} is nested too deeply to be a config file.") from None
    except ValueError as error:
        raise UerError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise UerError(f"{path} must hold one JSON object whose keys are flag names.")
    return config


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    counts = collections.Counter(key for key, _ in pairs)
    for key in counts:
        if counts[key] > 1:
            raise ValueError(f"the key {key!r} is given twice")
    return dict(pairs)
