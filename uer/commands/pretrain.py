"""`uer pretrain`: from settings to a trained model."""

from typing import Any

from uer.commands.flags import Sections, checked, component_sections, headed, read_settings
from uer.commands.preprocess import corpus_sections
from uer.commands.run import run
from uer.commands.run.resolve import StartOptions
from uer.data.loader import SequenceOptions
from uer.data.options import BatchOptions, DataOptions
from uer.data.ranges import derive_seed
from uer.distributed.placement import LaunchOptions
from uer.errors import UerError
from uer.inference.model import Model
from uer.interop.configs import ConfigOptions
from uer.model.architecture import EncoderChoice
from uer.model.objective import TargetChoice
from uer.nn.initialisation import InitOptions
from uer.optim.clipping import Clipping
from uer.optim.optimization import OptimizerOptions
from uer.optim.schedules import Schedule
from uer.plugins import PluginOptions
from uer.registry import ENCODERS, OPTIMIZERS, TARGETS
from uer.resources import read_config
from uer.settings import Origin, Settings, flags_of
from uer.training.options import (
    Budget,
    ComputeOptions,
    OutputOptions,
    ReportOptions,
    SelectionOptions,
)

SAMPLE_RUN = {"total_steps": 30, "batch_size": 8, "seq_length": 64, "report_steps": 10}


def sections() -> Sections:
    return [
        *headed(DataOptions, ConfigOptions, StartOptions, PluginOptions, OutputOptions),
        *headed(Budget, BatchOptions, SequenceOptions, LaunchOptions, ComputeOptions),
        *headed(ReportOptions, SelectionOptions, Schedule, Clipping, OptimizerOptions),
        *component_sections(OPTIMIZERS),
        *headed(TargetChoice),
        *component_sections(TARGETS),
        *headed(EncoderChoice, InitOptions),
        *component_sections(ENCODERS),
        *corpus_sections(),
    ]


def pretrain(**typed: Any) -> Model | None:
    """Trains, or resumes, and returns the model. Keywords are the flags of `pretrain.py`.

    On a machine that does not run rank 0, the result is None.
    """
    stages = [checked(stage, sections()) for stage in _stages(read_settings(typed))]
    return run([stage.with_layer(Origin.COMMAND, _sample_defaults(stages[0])) for stage in stages])


main = pretrain


def _stages(settings: Settings) -> list[Settings]:
    if "stages" not in settings[Origin.CONFIG]:
        return [settings]
    stages = settings[Origin.CONFIG]["stages"]
    if not (stages and isinstance(stages, list) and all(isinstance(s, dict) for s in stages)):
        raise UerError('The config file\'s "stages" must be a list of objects of settings.')
    files = {
        f.name
        for _, options in sections()
        for f in flags_of(options)
        if f.names in ("file", "output")
    }
    if paths := [name for stage in stages for name in stage if name in files]:
        raise UerError(f"All stages share their files, so move {paths[0]} out of the stages.")
    shared = settings.without(Origin.CONFIG, ["stages"])
    return [shared.with_layer(Origin.STAGE, stage) for stage in stages]


def _sample_defaults(settings: Settings) -> dict[str, Any]:
    """Without data, a run is a brief trial of a tiny model on a bundled sample."""
    given = settings.given
    if given.get("corpus_path") or given.get("dataset_path"):
        return {}
    has_model = "pretrained_model_path" in given or "hidden_size" in settings[Origin.CONFIG]
    # Each trial gets a folder of its own, so that trying another flag is never refused.
    trial = derive_seed(sorted(map(str, settings[Origin.TYPED].items()))) % 16**6
    folder = f"out/sample-{'-'.join(settings.take(TargetChoice).target)}-{trial:06x}"
    model = {} if has_model else read_config("bert/tiny")
    return model | SAMPLE_RUN | {"output_model_path": f"{folder}/model.bin"}
