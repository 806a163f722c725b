"""The first call: from layers of settings to a RunSpec. It reads no corpus and writes nothing."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from uer.commands.run import first_release
from uer.commands.run.datasets import Inputs, NamedDatasets
from uer.commands.run.resuming import EarlierRun
from uer.data.options import DataOptions
from uer.distributed.placement import LaunchOptions, place
from uer.interop.configs import ConfigOptions
from uer.interop.loading import Opened, open_model_with
from uer.model.transfer import SourceModel
from uer.plugins import PluginOptions
from uer.settings import Origin, Settings, names_of, option
from uer.training.options import OutputOptions
from uer.training.spec import RunSpec

CommandDefaults = Callable[[Settings], Mapping[str, Any]]
"""Those of a command's defaults that depend on the dataset or the source model."""


@dataclass
class StartOptions:
    """Starting point"""

    pretrained_model_path: str | None = option(
        None,
        "a model to continue, which supplies the architecture and the tokenizer: one of UER's, "
        "a Hugging Face folder or hub name, or a UER-py checkpoint",
        names="file",
    )


class Stage(NamedTuple):
    """A run's place among a config's stages. A run without stages is stage 1 of 1."""

    number: int = 1
    total: int = 1
    previous: SourceModel | None = None
    inputs: Inputs | None = None
    """Those of the first stage, which all share."""
    may_be_ruled: bool = True
    """False after a first stage that the rule did not apply to."""

    def output_path(self, settings: Settings) -> str:
        final = settings.take(OutputOptions).output_model_path
        return final if self.number == self.total else f"{final}.stage{self.number}"


def resolve(
    settings: Settings,
    defaults: CommandDefaults | None = None,
    stage: Stage = Stage(),  # noqa: B008
    earlier: EarlierRun | None = None,
) -> tuple[RunSpec, Inputs]:
    """Adds the layers that files supply, in the order in which each makes the next known."""
    is_of_first_release = bool(earlier and earlier.settings.get("framing_version") is None)
    if earlier:
        settings = settings.with_layer(Origin.RESUMED, earlier.input_paths(settings))
        if is_of_first_release:
            settings = first_release.with_its_defaults(settings, earlier.settings)

    source, used = stage.previous, set[str]()
    path = settings.take(StartOptions).pretrained_model_path
    if path and not source:
        source, used, overruled = _open_source(path, settings)
        settings = settings.without(Origin.CONFIG, overruled)
    if source:
        settings = settings.with_layer(Origin.SOURCE_MODEL, source.inherited())

    named = stage.inputs.named if stage.inputs else NamedDatasets.of(settings)
    settings = settings.with_layer(Origin.DATASET, named.defaults)
    placement = place(settings.take(LaunchOptions), may_use_cpu=named.is_sample)
    if earlier:
        settings = settings.extended(
            Origin.RESUMED, earlier.other_settings(settings, placement.world_size)
        )
    if defaults:
        settings = settings.extended(Origin.COMMAND, defaults(settings))

    notes = earlier.notes(settings) if earlier else []
    required: dict[str, Any] = (
        {"output_model_path": stage.output_path(settings)} if stage.number < stage.total else {}
    )
    if length := named.required_length(settings):
        required["seq_length"] = length
        notes.append(f"finished examples cannot be cut, so --seq_length is {length}")
    spec = RunSpec.of(settings.with_layer(Origin.REQUIRED, required), placement, source)

    inputs = stage.inputs or Inputs.of(named, settings, spec, used)
    notes += _unused(settings, spec, inputs)
    notes += [f"stage {stage.number} of {stage.total}"] if stage.total > 1 else []
    # The rule's rates are for the fast start, and would stall or spoil other weights.
    has_other_defaults = defaults or is_of_first_release or not stage.may_be_ruled
    is_ruled = spec.init.init == "modern" and not (path or has_other_defaults)
    return dataclasses.replace(spec, notes=tuple(notes), is_ruled=is_ruled), inputs


def _open_source(path: str, settings: Settings) -> tuple[SourceModel, set[str], Collection[str]]:
    open_model = functools.partial(
        open_model_with, path, settings, settings.take(DataOptions).dataset_path
    )
    file, used_flags, overruled_keys = open_model()
    # Each rank opens it again, so that no copy of its weights outlives the start of the run.
    read_weights = functools.partial(_weights_of, open_model)
    source = SourceModel(file.name, file.settings, file.schema, file.fingerprint, read_weights)
    return source, set(used_flags), overruled_keys


def _weights_of(open_model: Callable[[], Opened]) -> dict[str, Tensor]:
    return open_model().file.weights


def _unused(settings: Settings, spec: RunSpec, inputs: Inputs) -> list[str]:
    """Refuses typed flags that have no effect, and returns a note on such config keys."""
    used = (
        spec.values.keys()
        | inputs.used_flags
        | names_of([ConfigOptions, PluginOptions, LaunchOptions])
    )
    # A typed flag applies to those stages that can use it.
    if not settings.has_layer(Origin.STAGE):
        target, encoder = spec.architecture.objective.name, spec.architecture.encoder_name
        context = f"--target {target} on the {encoder} encoder"
        settings.reject_unused(
            used, context + " and a finished dataset" * bool(inputs.named.training)
        )
    unused = [name for name in settings.given if name not in used]
    return [f"these config keys do not apply here: {', '.join(unused)}"] if unused else []
