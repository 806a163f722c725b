"""A run is three calls: resolve its settings, prepare its data, and launch its processes.

`pretrain` and `finetune` share this. A config's stages are runs that each continue the one before.
"""

import contextlib
import functools
from collections.abc import Sequence

from uer.commands.run.prepare import DatasetStore, Prepared, prepare
from uer.commands.run.resolve import CommandDefaults, Stage, resolve
from uer.commands.run.resuming import EarlierRun
from uer.distributed.launch import launch, stopping_on_signals
from uer.errors import Interrupted, UerError
from uer.inference.model import Model
from uer.model.model_file import ModelFile
from uer.settings import Settings
from uer.training.session import train


@stopping_on_signals()
def run(stages: Sequence[Settings], defaults: CommandDefaults | None = None) -> Model | None:
    """Trains what is left to train. The result is None on a machine that does not run rank 0."""
    store, runs = DatasetStore(), list[Prepared]()
    # A fault in the last stage must not wait days to show, so all are checked before any starts.
    for number, settings in enumerate(stages, 1):
        stage = Stage(
            number,
            len(stages),
            runs[-1].as_source() if runs else None,
            runs[0].inputs if runs else None,
            not runs or runs[0].spec.is_ruled,
        )
        try:
            runs.append(_resolve_and_prepare(settings, defaults, stage, store))
        except UerError as error:
            raise (UerError(f"Stage {number}: {error}") if len(stages) > 1 else error) from None

    last, placement = runs[-1], runs[-1].spec.placement
    done = max((n for n, each in enumerate(runs, 1) if each.found.finished), default=0)
    # Other machines cannot know that the run is finished unless rank 0 tells them.
    first = done if placement.is_whole else min(done, len(runs) - 1)
    for number, each in enumerate(runs[first:], first + 1):
        store.save()
        was_signalled = launch(
            each.spec.placement, functools.partial(train, each.spec), each.plugins
        )
        if was_signalled and each is not last:
            raise Interrupted(f"Stopped after stage {number}. Run the same command to continue.")

    if 0 not in placement.ranks:
        return None
    final = last.spec.output.output_model_path
    if last.found.finished and not last.spec.reports.quiet:
        print(f"This run is already finished: {final}")
    return Model(ModelFile.open(final), placement.device_type)


def _resolve_and_prepare(
    settings: Settings, defaults: CommandDefaults | None, stage: Stage, store: DatasetStore
) -> Prepared:
    """As the run at the output path if the command agrees with it, and else as a new run."""
    if earlier := EarlierRun.at(stage.output_path(settings)):
        with contextlib.suppress(UerError):
            resumed = prepare(*resolve(settings, defaults, stage, earlier), store)
            if not resumed.found.obsolete:
                return resumed
    return prepare(*resolve(settings, defaults, stage), store)
