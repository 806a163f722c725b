"""A config's `stages`: runs that each continue the one before, so that any can resume."""

import copy
from typing import Any

from uer.catalogue import ConfigOptions, Sections, require_known
from uer.data.ranges import derive_seed
from uer.errors import Interrupted, UerError
from uer.inference.model import Model
from uer.model.model_file import ModelFile
from uer.plugins import PluginOptions
from uer.preparation import Prepared, open_source
from uer.settings import Settings, names_of
from uer.training.budget import Budget


def run_stages(settings: Settings, stages: Any, known: Sections) -> Model | None:
    if not (stages and isinstance(stages, list) and all(isinstance(s, dict) for s in stages)):
        raise UerError('The config file\'s "stages" must be a list of objects of settings.')
    if paths := [name for stage in stages for name in stage if name.endswith("_path")]:
        raise UerError(f"All stages share their files, so move {paths[0]} out of the stages.")
    source = open_source(settings)
    first = Prepared(_stage_settings(settings, stages[0], known), source)
    final = first.run.output.final

    # A fault in the last stage must not wait days to show, so each is first prepared on an
    # outline of the model that it will get.
    plan, finished, outline = [], 0, source
    for number, stage in enumerate(stages, 1):
        own = _stage_settings(settings, stage, known)
        own.typed["output_model_path"] = (
            f"{final}.stage{number}" if number < len(stages) else str(final)
        )
        if number > 1 and outline:
            own.typed["pretrained_model_path"], own.fallbacks["lineage"] = (
                outline.name,
                outline.lineage,
            )
        plan.append(copy.deepcopy(own))
        try:
            outlined = Prepared(own, outline, data_of=first)
            run = outlined.run
            finished = number if run.output.survey().finished else finished
        except UerError as error:
            raise UerError(f"Stage {number}: {error}") from None
        lineage = f"{derive_seed(sorted(run.output.identity['settings'].items())):x}"
        outline = ModelFile(
            str(run.output.final), run.options.values, run.schema, {}, lineage=lineage
        )

    if finished == len(stages):
        return outlined.execute()
    for number, own in enumerate(plan[finished:], finished + 1):
        prepared = Prepared(own, source if number == 1 else open_source(own), data_of=first)
        prepared.notes += [*first.notes[len(prepared.notes) :], f"stage {number} of {len(stages)}"]
        model = prepared.execute()
        if prepared.was_signalled and number < len(stages):
            raise Interrupted(f"Stopped after stage {number}. Run the same command to continue.")
    return model


def _stage_settings(settings: Settings, stage: dict[str, Any], known: Sections) -> Settings:
    """Typed flags beat a stage's settings, in each stage to which they apply."""
    config, budgets = settings.config, names_of([Budget])
    for layer in (stage, settings.typed):
        replaced = budgets if budgets & layer.keys() else set()
        config = {name: value for name, value in config.items() if name not in replaced} | layer
    result = Settings({}, config)
    require_known(result, known)
    result.taken |= names_of([ConfigOptions, PluginOptions]) | {"pretrained_model_path"}
    return result
