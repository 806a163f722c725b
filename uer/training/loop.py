"""The one train loop. It knows no target by name."""

import threading
import time
from typing import NamedTuple

from uer.data.batch import Batch
from uer.data.ranges import derive_seed
from uer.errors import Interrupted, RunError
from uer.storage.watching import Watch
from uer.training.cadence import Cadence, Moment
from uer.training.feed import Feed, MicroBatch
from uer.training.recorder import Recorder
from uer.training.step import Updater

MOST_FAILURES_IN_A_ROW = 20


class Agreed(NamedTuple):
    """What all ranks know alike before an update, so that they take every decision together."""

    elapsed: float
    """By rank 0's clock."""
    stop: bool
    """Whether any rank got a signal."""
    tokens: int
    counts: dict[str, float]
    """The labels of each term in the whole update."""


class Loop:
    def __init__(
        self, updater: Updater, feed: Feed, cadence: Cadence, recorder: Recorder, watch: Watch
    ) -> None:
        self.feed, self.watch = feed, watch
        self.updater, self.cadence, self.recorder = updater, cadence, recorder
        self.spec, self.world, self.scaler = cadence.spec, updater.world, updater.stepper.scaler

    def run(self, stop: threading.Event) -> None:
        now = self.cadence.started
        clock_zero = time.monotonic() - now.elapsed
        self._request(now)
        while True:
            batches = self.feed.take()
            agreed = self._agree(batches, time.monotonic() - clock_zero, stop.is_set())
            now = now._replace(elapsed=agreed.elapsed)
            finished = self.cadence.is_finished(now)
            self.watch.check(wait=finished)
            self._between_updates(now, interrupted=agreed.stop and not finished)
            if finished:
                break
            after = Moment(now.step + 1, now.elapsed, now.tokens + agreed.tokens)
            self._request(after)
            self._update(now, [each.batch for each in batches], agreed.counts)
            self.updater.network.after_update(self.cadence.progress(after))
            if now.step == self.cadence.started.step:  # So every check has passed.
                self.recorder.take_over_path()
            now = after
        if now.step == self.cadence.started.step:  # It resumed after its last update.
            self.recorder.take_over_path()
        self.recorder.save_final(now)

    def _request(self, now: Moment) -> None:
        self.feed.request(now.step, lambda step: self.cadence.progress(now._replace(step=step)))

    def _agree(self, batches: list[MicroBatch], elapsed: float, stop: bool) -> Agreed:
        terms = sorted(batches[0].counts)
        elapsed, stops, tokens, *counts = self.world.all_sum(
            [
                elapsed if self.world.rank == 0 else 0,
                stop,
                sum(batch.token_count for batch in batches),
                *(sum(batch.counts[term] for batch in batches) for term in terms),
            ]
        )
        return Agreed(elapsed, stops > 0, int(tokens), dict(zip(terms, counts, strict=True)))

    def _update(self, now: Moment, batches: list[Batch], counts: dict[str, float]) -> None:
        learning_rate = self.spec.schedule.rate(self.cadence.progress(now), self.cadence.step_share)
        tally = self.updater.backward(
            batches, counts, derive_seed(self.spec.batches.seed, now.step)
        )
        grad_norm = self.updater.step(learning_rate)
        self.recorder.add_update(tally, learning_rate, grad_norm)

    def _between_updates(self, now: Moment, interrupted: bool) -> None:
        """The only place where the host waits for the device."""
        # Where another's file has this step's name, saving and stopping wait for the next step.
        can_save = now.step not in self.recorder.found.taken_steps
        interrupted &= can_save
        due = self.cadence.due(now, interrupted)
        if due.report:
            self.recorder.report(now)
        if due.report or self.world.device.type == "cpu":
            self._require_finite_updates(now)
        if due.evaluation:
            self.recorder.evaluate(now)
        if due.checkpoint and can_save:
            # While updates fail the weights are suspect, and must not displace good checkpoints.
            is_sound = not self.scaler.failed_in_a_row
            if is_sound or interrupted:
                self.recorder.save_checkpoint(now, prune=is_sound)
        if any(due):
            self.recorder.training_since = time.monotonic()
        if interrupted:
            raise Interrupted(
                f"Stopped at step {now.step:,}, with {self.cadence.saved.step:,} steps saved. "
                "The run is not finished: run the same command to continue."
            )

    def _require_finite_updates(self, now: Moment) -> None:
        failures, saved = int(self.scaler.failed_in_a_row), self.cadence.saved.step
        never_passed = failures == now.step and self.cadence.is_finished(now)
        if failures >= MOST_FAILURES_IN_A_ROW or never_passed:
            intact = f"The checkpoint of step {saved:,} is intact. " if saved else ""
            raise RunError(
                f"The last {failures} updates had a NaN or infinite gradient, so the run ended at "
                f"step {now.step:,}. {intact}Try --precision fp32, or a lower --learning_rate."
            )
