"""The one train loop. It knows no target by name."""

import concurrent.futures
import functools
import math
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from uer.data.batch import Batch, collate
from uer.data.ranges import derive_seed
from uer.errors import Interrupted, RunError, UerError
from uer.model.model_file import ModelFile
from uer.training.evaluation import evaluate, weighted_mean
from uer.training.reporting import Line, Silent, duration, goodness
from uer.training.run import Run
from uer.training.tally import Tally
from uer.training.updater import Updater

DEFAULT_REPORT_STEPS, DEFAULT_REPORT_SECONDS = 100, 30
DEFAULT_EVAL_STEPS, DEFAULT_EVALUATIONS = 1000, 10
MOST_FAILURES_IN_A_ROW = 20


class Agreed(NamedTuple):
    """What all ranks know alike before an update, so that they take every decision together."""

    elapsed: float
    stop: bool
    tokens: int
    counts: dict[str, float]


class Mark(NamedTuple):
    """When something was last done."""

    step: int
    elapsed: float
    tokens: int


class Loop:
    def __init__(
        self,
        run: Run,
        updater: Updater,
        reporter: Silent,
        settings: dict[str, Any],
        best: Line | None,
    ) -> None:
        self.run, self.options, self.settings = run, run.options, settings
        self.updater, self.network, self.world = updater, updater.network, updater.world
        self.reporter, self.best = reporter, best
        self.step, self.tokens, self.elapsed = 0, 0, 0.0
        self.started = self.reported = self.saved = self._now
        self.evaluated = Mark(-1, 0.0, 0)
        self.tally, self.last_update = Tally(), (0.0, torch.zeros(()))

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.updater.restore(saved)
        self.step, self.tokens, self.elapsed = saved["step"], saved["tokens"], saved["elapsed"]
        self.started = self.reported = self.saved = self._now
        self.evaluated = Mark(*saved["evaluated"])

    @property
    def _now(self) -> Mark:
        return Mark(self.step, self.elapsed, self.tokens)

    def _progress(self, step: int, elapsed: float) -> float:
        minutes = self.options.budget.train_minutes
        return min(elapsed / 60 / minutes if minutes else step / (self.run.total_steps or 1), 1.0)

    @property
    def progress(self) -> float:
        return self._progress(self.step, self.elapsed)

    def train(self, stop: threading.Event) -> None:
        self.origin = time.monotonic() - self.elapsed
        self.busy_since = time.monotonic()
        with concurrent.futures.ThreadPoolExecutor(1) as prefetcher:
            upcoming = prefetcher.submit(self._batches, self.step, self.progress)
            while True:
                batches = upcoming.result()
                agreed = self._agree(batches, stop)
                self.elapsed = agreed.elapsed
                finished = self.progress >= 1 and self.step > 0
                self._between_updates(finished, agreed.stop)
                if finished:
                    break
                following = self.step + 1, self._progress(self.step + 1, self.elapsed)
                upcoming = prefetcher.submit(self._batches, *following)
                self._update(batches, agreed)
        self.world.on_first(self._finish)

    def _finish(self) -> None:
        output, selection, kept = self.run.output, self.options.selection, ""
        if selection.final_model == "best" and self.best:
            output.best.replace(output.final)
            figure = f"{selection.best_metric} {self.best[selection.best_metric]:.4f}"
            kept = f", the model of step {self.best['step']:,} ({figure})"
        else:
            output.save(output.final, "model", self._model())
        self.reporter.say(
            f"Finished {self.step:,} steps in {duration(self.elapsed)}. Saved {output.final}{kept}."
        )

    def _batches(self, step: int, progress: float) -> list[Batch]:
        parts = self.options.batches.micro_batches(step * self.options.update_size, self.world.rank)
        return [collate(self.run.data.stream.examples(part, progress)) for part in parts]

    def _agree(self, batches: list[Batch], stop: threading.Event) -> Agreed:
        terms = sorted(batches[0].counts)
        elapsed, stops, tokens, *counts = self.world.total(
            [
                time.monotonic() - self.origin if self.world.rank == 0 else 0,
                stop.is_set(),
                sum(batch.token_count for batch in batches),
                *(sum(batch.counts[term] for batch in batches) for term in terms),
            ]
        )
        return Agreed(elapsed, stops > 0, int(tokens), dict(zip(terms, counts, strict=True)))

    def _update(self, batches: list[Batch], agreed: Agreed) -> None:
        rate = self.options.schedule.rate(min(self.progress, math.nextafter(1, 0)))
        seed = derive_seed(self.options.batches.seed, self.step)
        tally = self.updater.backward(batches, agreed.counts, seed)
        norm = self.updater.step(rate)
        self.tally.merge(tally, norm.isfinite())
        self.last_update = rate, norm
        self.step += 1
        self.tokens += agreed.tokens
        self.network.after_update(self.progress)

    def _between_updates(self, finished: bool, stop: bool) -> None:
        """The only place where the host waits for the device."""
        evaluates = self.step > self.evaluated.step and (finished or self._evaluation_is_due())
        saves = self.step > self.saved.step and ((stop and not finished) or self._save_is_due())
        reports = self.step > self.reported.step and (
            finished or evaluates or saves or self._report_is_due()
        )
        if reports:
            self._report()
        if reports or self.world.device.type == "cpu":
            self._require_finite_updates(finished)
        if evaluates:
            self._evaluate()
        # While updates fail the weights are suspect, and must not displace good checkpoints.
        if saves and (stop or not self._is_failing):
            self._save()
        if reports or evaluates or saves:
            self.busy_since = time.monotonic()
        if stop and not finished:
            raise Interrupted(
                f"Stopped at step {self.step:,}, with {self.saved.step:,} steps saved. "
                "The run is not finished: run the same command to continue."
            )

    def _report_is_due(self) -> bool:
        steps = self.options.reports.report_steps
        is_late = not steps and self.elapsed - self.reported.elapsed >= DEFAULT_REPORT_SECONDS
        is_first = self.step == self.started.step + 1 and (self.step == 1 or not steps)
        return is_first or is_late or self.step % (steps or DEFAULT_REPORT_STEPS) == 0

    def _evaluation_is_due(self) -> bool:
        if not self.run.data.held_out:
            return False
        if steps := self.options.reports.eval_steps:
            return self.step % steps == 0
        if epochs := self.options.reports.eval_epochs:
            steps_apart = epochs * len(self.run.data.stream) / self.options.update_size
            return self.step // steps_apart > self.evaluated.step // steps_apart
        before = self._progress(self.evaluated.step, self.evaluated.elapsed)
        # The small excess keeps rounding from putting a tenth one step late.
        tenths = [
            int(progress * DEFAULT_EVALUATIONS + 1e-9) for progress in (before, self.progress)
        ]
        return self.step % DEFAULT_EVAL_STEPS == 0 or tenths[1] > tenths[0]

    def _save_is_due(self) -> bool:
        output = self.options.output
        is_late = self.elapsed - self.saved.elapsed >= 60 * output.save_checkpoint_minutes
        return is_late or self._has_passed_save_step

    @property
    def _has_passed_save_step(self) -> bool:
        steps = self.options.output.save_checkpoint_steps
        return self.step // steps > self.saved.step // steps

    @property
    def _is_failing(self) -> bool:
        return bool(self.updater.counters["failed_in_a_row"])

    def _require_finite_updates(self, finished: bool) -> None:
        failures = int(self.updater.counters["failed_in_a_row"])
        if failures >= MOST_FAILURES_IN_A_ROW or (finished and failures == self.step):
            kept = (
                f"The checkpoint of step {self.saved.step:,} is intact. " if self.saved.step else ""
            )
            raise RunError(
                f"The last {failures} updates had a NaN or infinite gradient, so the run ended at "
                f"step {self.step:,}. {kept}Try --precision fp32, or a lower --learning_rate."
            )

    def _report(self) -> None:
        metrics = self.tally.metrics(self.world, self.network.trainers)
        seconds = time.monotonic() - self.busy_since
        rate, norm = self.last_update
        line = self._line("train", metrics) | {
            "lr": rate,
            "grad_norm": norm.item(),
            "tokens": self.tokens,
        }
        line["tokens_per_s"] = (self.tokens - self.reported.tokens) / seconds
        line["skipped"] = int(self.updater.counters["skipped"])
        if self.updater.precision == "fp16":
            line["loss_scale"] = self.updater.counters["loss_scale"].item()
        if self.run.total_steps:
            left = (self.run.total_steps - self.step) * seconds / (self.step - self.reported.step)
        else:
            left = (1 - self.progress) * 60 * (self.options.budget.train_minutes or 0)
        # The first step pays for warming up and compiling, and says nothing about the rest.
        self.reporter.record(
            line, self.progress, left if self.step > self.started.step + 1 else None
        )
        self.tally, self.reported = Tally(), self._now

    def _evaluate(self) -> None:
        self.evaluated, held_out = self._now, self.run.data.held_out
        if not held_out:
            return
        how = self.options.batches.batch_size, self.updater.precision, self.world
        scores = {held.name: evaluate(self.network, held.examples, *how) for held in held_out}
        line = self._line(
            "valid", weighted_mean((held.weight, scores[held.name]) for held in held_out)
        )
        self.reporter.record(
            line | ({"datasets": scores} if len(scores) > 1 else {}), self.progress
        )
        metric = self.options.selection.best_metric
        if metric not in line:
            raise UerError(
                f"--best_metric {metric} is not reported. Choose among {', '.join(list(line)[3:])}."
            )
        if self.step and goodness(line, metric) > goodness(self.best, metric):
            self.best, output = line, self.run.output
            self.world.on_first(lambda: output.save(output.best, "model", self._model()))

    def _line(self, split: str, metrics: Mapping[str, float]) -> dict[str, Any]:
        return {"split": split, "step": self.step, "elapsed": round(self.elapsed, 3), **metrics}

    def _model(self) -> dict[str, Any]:
        latest = {line["split"]: line for line in self.reporter.history}
        metrics = [latest[split] for split in ("train", "valid") if split in latest]
        # One copy for each tensor, so that tied weights stay tied in the file.
        weights = self.network.state_dict()
        copies = {tensor.data_ptr(): tensor.cpu() for tensor in weights.values()}
        weights = {
            name: copies[t.data_ptr()] if t.numel() else t.cpu() for name, t in weights.items()
        }
        return ModelFile(
            "", self.settings, self.run.schema, weights, self.step, self.elapsed, metrics
        ).content()

    def _save(self) -> None:
        state = self.updater.state() | {"tokens": self.tokens, "evaluated": list(self.evaluated)}
        state["by_steps"] = self._has_passed_save_step
        save = functools.partial(self.run.output.save_checkpoint, prune=not self._is_failing)
        path = self.world.on_first(lambda: save(self.step, self._model() | state))
        self.saved = self._now
        self.reporter.say(f"saved  {path}")
