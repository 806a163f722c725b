"""`uer.pretrain`: from settings to a trained model."""

import copy
from typing import Any

from uer.catalogue import (
    ConfigOptions,
    Sections,
    component_sections,
    read_settings,
    require_known,
    sections,
)
from uer.config import Settings, names_of
from uer.data.loader import SequenceOptions
from uer.errors import UerError
from uer.model import Model
from uer.nn.initialisation import InitOptions
from uer.optim.clipping import Clipping
from uer.optim.schedules import Schedule
from uer.plugins import PluginOptions
from uer.preparation import Prepared, StartOptions, open_source
from uer.preprocessing import corpus_sections
from uer.registry import ENCODERS, OPTIMIZERS, TARGETS
from uer.training.architecture import EncoderChoice, TargetChoice
from uer.training.budget import BatchOptions, Budget
from uer.training.compute import ComputeOptions
from uer.training.data import DataOptions
from uer.training.output import OutputOptions
from uer.training.placement import LaunchOptions
from uer.training.run import ReportOptions, SelectionOptions
from uer.training.updater import OptimizerOptions


def pretrain_sections() -> Sections:
    return [
        *sections(DataOptions, ConfigOptions, StartOptions, PluginOptions, OutputOptions),
        *sections(Budget, BatchOptions, SequenceOptions, LaunchOptions, ComputeOptions),
        *sections(ReportOptions, SelectionOptions, Schedule, Clipping, OptimizerOptions),
        *component_sections(OPTIMIZERS),
        *sections(TargetChoice),
        *component_sections(TARGETS),
        *sections(EncoderChoice, InitOptions),
        *component_sections(ENCODERS),
        *corpus_sections(),
    ]


def pretrain(**typed: Any) -> Model | None:
    """Trains, or resumes, and returns the model. Keywords are the flags of `pretrain.py`.

    On a machine that does not run rank 0, the result is None.
    """
    settings = read_settings(typed)
    has_stages, stages = "stages" in settings.config, settings.config.pop("stages", None)
    require_known(settings, pretrain_sections())
    if has_stages:
        return _run_stages(settings, stages)
    return Prepared(settings, open_source(settings)).execute()


def _run_stages(settings: Settings, stages: Any) -> Model | None:
    """Each stage is a run of its own that continues the one before, so any can resume."""
    if not (stages and isinstance(stages, list) and all(isinstance(s, dict) for s in stages)):
        raise UerError('The config file\'s "stages" must be a list of objects of settings.')
    source = open_source(settings)
    first = Prepared(_stage_settings(settings, stages[0]), source)
    final = first.run.output.final
    outputs = [f"{final}.stage{number}" for number in range(1, len(stages))] + [str(final)]
    plan = [
        _stage_settings(settings, stage, output_model_path=output)
        for stage, output in zip(stages, outputs, strict=True)
    ]
    # A fault in the last stage's settings must not wait days to show.
    for number, stage in enumerate(plan, 1):
        try:
            Prepared(copy.deepcopy(stage), source, data_of=first)
        except UerError as error:
            raise UerError(f"Stage {number}: {error}") from None
    for number, (stage, output) in enumerate(zip(plan, outputs, strict=True), 1):
        prepared = Prepared(stage, source, data_of=first)
        prepared.notes += [*first.notes[len(prepared.notes) :], f"stage {number} of {len(plan)}"]
        model = prepared.execute()
        if number < len(plan):
            plan[number].typed["pretrained_model_path"] = output
            source = open_source(plan[number])
    return model


def _stage_settings(settings: Settings, stage: dict[str, Any], **fixed: Any) -> Settings:
    """Typed flags beat a stage's settings, in each stage to which they apply."""
    config, budgets = settings.config, names_of([Budget])
    for layer in (stage, settings.typed):
        replaced = budgets if budgets & layer.keys() else set()
        config = {name: value for name, value in config.items() if name not in replaced} | layer
    result = Settings(fixed, config)
    require_known(result, pretrain_sections())
    return result
