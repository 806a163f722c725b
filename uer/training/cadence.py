"""How much of a run is done, and when a report, an evaluation or a checkpoint is due."""

from typing import NamedTuple

from uer.training.data import RunData
from uer.training.spec import RunSpec

DEFAULT_REPORT_STEPS, DEFAULT_REPORT_SECONDS = 100, 30
DEFAULT_EVAL_STEPS, DEFAULT_EVALUATIONS = 1000, 10
STEPS_ASSUMED_BY_CLOCK = 10**6


class Moment(NamedTuple):
    """A point between two updates. All ranks have the same numbers for it."""

    step: int = 0
    elapsed: float = 0.0
    tokens: int = 0


NEVER = Moment(step=-1)


class Due(NamedTuple):
    report: bool
    evaluation: bool
    checkpoint: bool


class Cadence:
    """Remembers the moments at which this process started, and last did each thing."""

    def __init__(self, spec: RunSpec, data: RunData, start: Moment, evaluated: Moment) -> None:
        self.spec, self.data = spec, data
        self.started = self.reported = self.saved = start
        self.evaluated = evaluated

    def progress(self, now: Moment) -> float:
        """From 0 to 1, by steps or by the clock."""
        if minutes := self.spec.budget.train_minutes:
            return min(now.elapsed / 60 / minutes, 1.0)
        return min(now.step / (self.data.total_steps or 1), 1.0)

    @property
    def step_share(self) -> float:
        """The share of the run that one update takes. By the clock, it is taken to be small."""
        return 1 / (self.data.total_steps or STEPS_ASSUMED_BY_CLOCK)

    def is_finished(self, now: Moment) -> bool:
        return self.progress(now) >= 1 and now.step > 0

    def seconds_left(self, now: Moment, seconds_per_step: float) -> float | None:
        if now.step <= self.started.step + 1:
            return None  # The first step includes warming up and compiling.
        if self.data.total_steps:
            return (self.data.total_steps - now.step) * seconds_per_step
        return (1 - self.progress(now)) * 60 * (self.spec.budget.train_minutes or 0)

    def due(self, now: Moment, interrupted: bool) -> Due:
        finished = self.is_finished(now)
        evaluation = now.step > self.evaluated.step and (finished or self._evaluation_is_due(now))
        checkpoint = now.step > self.saved.step and (interrupted or self._checkpoint_is_due(now))
        report = finished or evaluation or checkpoint or self._report_is_due(now)
        return Due(report and now.step > self.reported.step, evaluation, checkpoint)

    def _report_is_due(self, now: Moment) -> bool:
        if steps := self.spec.reports.report_steps:
            return now.step == 1 or now.step % steps == 0
        is_first = now.step == self.started.step + 1
        is_late = now.elapsed - self.reported.elapsed >= DEFAULT_REPORT_SECONDS
        return is_first or is_late or now.step % DEFAULT_REPORT_STEPS == 0

    def _evaluation_is_due(self, now: Moment) -> bool:
        if not self.data.held_out:
            return False
        if steps := self.spec.reports.eval_steps:
            return now.step % steps == 0
        if epochs := self.spec.reports.eval_epochs:
            steps_apart = epochs * len(self.data.stream) / self.spec.update_size
            return now.step // steps_apart > self.evaluated.step // steps_apart
        enters_next_tenth = self._tenths_done(now) > self._tenths_done(self.evaluated)
        return enters_next_tenth or now.step % DEFAULT_EVAL_STEPS == 0

    def _tenths_done(self, moment: Moment) -> int:
        # Without the small excess, rounding could count a tenth one step late.
        return int(self.progress(moment) * DEFAULT_EVALUATIONS + 1e-9)

    def _checkpoint_is_due(self, now: Moment) -> bool:
        is_late = now.elapsed - self.saved.elapsed >= 60 * self.spec.output.save_checkpoint_minutes
        return is_late or self.is_past_save_step(now)

    def is_past_save_step(self, now: Moment) -> bool:
        """Whether a multiple of `--save_checkpoint_steps` has passed since the last checkpoint."""
        steps = self.spec.output.save_checkpoint_steps
        return now.step // steps > self.saved.step // steps
