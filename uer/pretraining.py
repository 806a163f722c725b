"""`uer.pretrain`: from settings to a trained model."""

from typing import Any

from uer.catalogue import (
    ConfigOptions,
    Sections,
    component_sections,
    read_settings,
    require_known,
    sections,
)
from uer.data.loader import SequenceOptions
from uer.distributed.placement import LaunchOptions
from uer.inference.model import Model
from uer.model.architecture import EncoderChoice, TargetChoice
from uer.nn.initialisation import InitOptions
from uer.optim.clipping import Clipping
from uer.optim.schedules import Schedule
from uer.plugins import PluginOptions
from uer.preparation import Prepared, StartOptions, open_source
from uer.preprocessing import corpus_sections
from uer.registry import ENCODERS, OPTIMIZERS, TARGETS
from uer.staging import run_stages
from uer.training.budget import BatchOptions, Budget
from uer.training.compute import ComputeOptions
from uer.training.data import DataOptions
from uer.training.output import OutputOptions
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
        return run_stages(settings, stages, pretrain_sections())
    return Prepared(settings, open_source(settings)).execute()
