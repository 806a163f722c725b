"""`uer check-target`: finds the usual faults of a target in seconds, on a tiny model."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from uer.commands.check_target import checks, leaks
from uer.commands.check_target.bench import Bench, Inapplicable, sample_dataset
from uer.commands.flags import Sections, checked, component_sections, headed, read_settings
from uer.commands.preprocess import preprocess
from uer.data.dataset import Dataset
from uer.data.loader import SequenceOptions
from uer.errors import UerError, suggestion
from uer.model.architecture import Architecture, EncoderChoice
from uer.model.objective import TargetChoice
from uer.nn.initialisation import InitOptions
from uer.plugins import PluginOptions
from uer.registry import ENCODERS, TARGETS, TOKENIZERS
from uer.resources import sample_corpus
from uer.settings import Origin, names_of, option
from uer.text.choice import TokenizerChoice, TokenizerOptions

POSITIONAL = "target"
TINY = {"hidden_size": 32, "layers_num": 2, "heads_num": 2, "dropout": 0.0, "seq_length": 32}
CHECKS = {
    "reproducible": checks.reproducible,
    "gradients": checks.gradients,
    "frozen": checks.frozen,
    "sums": checks.sums,
    "independent": checks.independent,
    "accumulation": checks.accumulation,
    "filler": checks.filler,
    "processes": checks.processes,
    "overfit": checks.overfit,
    "saving": checks.saving,
    "reports": checks.reports,
    "leak": leaks.no_leak,
}


class CheckFailed(UerError, AssertionError):
    exit_status = 1


@dataclass
class CheckOptions:
    """Checks"""

    dataset_path: str | None = option(None, "check on the start of this dataset, not on a sample")
    skip_checks: list[str] = option([], f"leave out some of: {', '.join(CHECKS)}")


def sections() -> Sections:
    own = headed(CheckOptions, PluginOptions, SequenceOptions, TargetChoice)
    model = headed(EncoderChoice) + component_sections(ENCODERS) + headed(InitOptions)
    tokenizer = headed(TokenizerOptions) + component_sections(TOKENIZERS)
    return own + component_sections(TARGETS) + model + tokenizer


def check_target(*names: str, **typed: Any) -> str:
    """Returns a report, or raises CheckFailed with it. Keywords are flags, such as `plugin`."""
    settings = checked(
        read_settings(typed | ({"target": list(names)} if names else {})), sections()
    )
    if "target" not in settings[Origin.TYPED]:
        raise UerError("Name the target to check, as in: uer check-target sop --plugin sop.py")
    settings = settings.with_layer(Origin.COMMAND, TINY)
    options, architecture = settings.take(CheckOptions), Architecture(settings)
    tokenizer_flags = set() if options.dataset_path else TokenizerChoice.of(settings).flags
    used = names_of([CheckOptions, PluginOptions, InitOptions]) | architecture.values.keys()
    settings.reject_unused(
        used | tokenizer_flags, f"--target {architecture.objective.name} with this data"
    )
    tokenizer = {name: value for name, value in settings.given.items() if name in tokenizer_flags}
    for name in options.skip_checks:
        if name not in CHECKS:
            raise UerError(f"--skip_checks: no check is named {name!r}.{suggestion(name, CHECKS)}")
    lines, failed = [], False
    with tempfile.TemporaryDirectory() as folder, torch.random.fork_rng([]):
        path = options.dataset_path or sample_dataset(architecture, tokenizer, folder)
        init, plugins = settings.take(InitOptions), settings.take(PluginOptions).plugin
        bench = Bench(architecture, init, Dataset.open(path), Path(folder), plugins)
        for name, check in CHECKS.items():
            if check is checks.filler and not architecture.takes_fixed_shapes:
                continue
            try:
                if name in options.skip_checks:
                    raise Inapplicable("as asked")
                problem = check(bench)
            except Inapplicable as reason:
                lines.append(f"skip  {name:<13} {reason}")
                continue
            except UerError as error:
                problem = str(error)
            failed = failed or problem is not None
            lines.append(f"{'FAIL' if problem else 'ok':<5} {name:<13} {problem or check.__doc__}")
    if failed:
        raise CheckFailed("\n".join([f"{architecture.objective.name} fails its checks.", *lines]))
    return "\n".join([*lines, f"{architecture.objective.name} passes."])


def main(**typed: Any) -> None:
    print(check_target(**typed))
