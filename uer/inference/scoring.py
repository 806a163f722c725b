"""The settings by which a trained model is scored on a dataset."""

from collections.abc import Mapping
from typing import Any

from uer.data.loader import TextOptions
from uer.data.windows import LengthOptions
from uer.errors import UerError
from uer.inference.options import EvaluationOptions
from uer.model.model_file import ModelFile, known_targets
from uer.settings import Settings, names_of, values_of

SCORING_OPTIONS = (EvaluationOptions, TextOptions, LengthOptions)


def scoring_settings(
    file: ModelFile, stored: Mapping[str, Any], typed: Mapping[str, Any]
) -> dict[str, Any]:
    """Typed flags, then those `stored` in the dataset, then the model's, less its filters."""
    names = names_of(SCORING_OPTIONS)
    given = Settings({name: value for name, value in typed.items() if value is not None})
    given.reject_unknown(names)
    parsed = values_of(*map(given.take, SCORING_OPTIONS))
    own = {target.name for target in known_targets(file.settings)}

    def has_heads(chosen: Mapping[str, Any]) -> bool:
        targets = known_targets({"target": chosen.get("target", [])})
        return bool(targets) and all(target.name in own for target in targets)

    if own and parsed["target"] and not has_heads(parsed):
        raise UerError(
            f"{file.name} has heads for {', '.join(sorted(own))}, so it cannot be scored on "
            f"--target {' '.join(parsed['target'])}."
        )
    # A dataset that was made for another target may still serve the model's own.
    names -= set() if has_heads(stored) else {"target"}
    settings = file.settings | values_of(LengthOptions())
    settings |= {name: value for name, value in stored.items() if name in names}
    settings |= {name: parsed[name] for name in given.given}
    if settings["target"] != file.settings["target"]:
        settings["target_weights"] = []
    if own:
        taken = names_of(target.options for target in known_targets(settings))
        context = f"--target {' '.join(settings['target'])}"
        given.reject_unused(taken | names_of([EvaluationOptions, LengthOptions]), context)
    return settings
