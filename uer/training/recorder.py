"""What the loop does between updates: it reports, scores held-out data, and saves."""

import time
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from uer.errors import UerError
from uer.logs.metrics import MetricsLine, available_metric, signed_score
from uer.logs.reporter import Reporter, duration
from uer.model.model_file import ModelFile
from uer.settings import GIVEN
from uer.training.cadence import Cadence, Moment
from uer.training.checkpoints import Found, RunFiles
from uer.training.evaluation import evaluate
from uer.training.step import Updater
from uer.training.tally import Tally


class Recorder:
    """Every rank calls each method, since all take part in gathering. Only rank 0 writes."""

    def __init__(
        self,
        updater: Updater,
        cadence: Cadence,
        files: RunFiles,
        reporter: Reporter,
        settings: dict[str, Any],
        found: Found,
    ) -> None:
        self.updater, self.cadence, self.files, self.reporter = updater, cadence, files, reporter
        self.spec, self.data, self.world = cadence.spec, cadence.data, updater.world
        self.settings, self.found, self.best = settings, found, found.best
        self.best_metric = self.spec.selection.best_metric
        self.tally, self.learning_rate, self.grad_norm = Tally(), 0.0, torch.zeros(())
        self.training_since = time.monotonic()
        """Speed is measured from here, so that it leaves out evaluating and saving."""

    def take_over_path(self) -> None:
        """Up to here, nothing that was at the output path has been deleted or replaced."""

        def take_over() -> None:
            self.files.clear(self.found.obsolete)
            self.reporter.open_logs()

        self.world.on_first(take_over)
        for path in self.found.obsolete:
            self.reporter.say(f"deleted  {path}")

    def add_update(self, tally: Tally, learning_rate: float, grad_norm: Tensor) -> None:
        self.tally.merge(tally, provided=grad_norm.isfinite())
        self.learning_rate, self.grad_norm = learning_rate, grad_norm

    def report(self, now: Moment) -> None:
        cadence, scaler = self.cadence, self.updater.stepper.scaler
        metrics = self.tally.metrics(self.world, self.updater.network.trainers)
        seconds = time.monotonic() - self.training_since
        line = _line("train", now, metrics) | {
            "lr": self.learning_rate,
            "grad_norm": self.grad_norm.item(),
            "tokens": now.tokens,
            "tokens_per_s": (now.tokens - cadence.reported.tokens) / seconds,
            "skipped": int(scaler.skipped),
        }
        if scaler.enabled:
            line["loss_scale"] = scaler.loss_scale.item()
        seconds_left = cadence.seconds_left(now, seconds / (now.step - cadence.reported.step))
        self.reporter.record(line, cadence.progress(now), seconds_left)
        self.tally, cadence.reported = Tally(), now

    def evaluate(self, now: Moment) -> None:
        """Scores the held-out data, and saves the model if it is the best so far."""
        self.cadence.evaluated, held_out = now, self.data.held_out
        if not held_out:
            return
        network, precision = self.updater.network, self.updater.forward.precision
        scores = {
            each.name: evaluate(
                network, each.examples, self.spec.batches.batch_size, precision, self.world
            )
            for each in held_out
        }
        total = sum(each.weight for each in held_out)
        means = {
            name: sum(each.weight * scores[each.name][name] for each in held_out) / total
            for name in scores[held_out[0].name]
            if all(name in each for each in scores.values())
        }
        line = _line("valid", now, means)
        by_dataset = {"datasets": scores} if len(scores) > 1 else {}
        self.reporter.record(line | by_dataset, self.cadence.progress(now))
        metric = self.best_metric
        if metric not in line and self.spec.origins.get("best_metric") in GIVEN:
            raise UerError(
                f"--best_metric {metric} is not reported. Choose among {', '.join(means)}."
            )
        metric = self.best_metric = available_metric(metric, line)
        if now.step and signed_score(line, metric) > signed_score(self.best, metric):
            self.best, model = line, self._model(now)
            self.world.on_first(lambda: self.files.save(self.files.best, "model", model))

    def save_checkpoint(self, now: Moment, prune: bool) -> None:
        content = self._model(now) | self.updater.state()
        content |= {
            "tokens": now.tokens,
            "evaluated": list(self.cadence.evaluated),
            "by_steps": self.cadence.is_past_save_step(now),
        }
        path = self.world.on_first(lambda: self.files.save_checkpoint(now.step, content, prune))
        self.cadence.saved = now
        self.reporter.say(f"saved  {path}")

    def save_final(self, now: Moment) -> None:
        files, metric, which = self.files, self.best_metric, ""
        if self.spec.selection.final_model == "best" and self.best:
            self.world.on_first(files.make_best_final)
            metric = available_metric(metric, self.best)
            which = f", the model of step {self.best['step']:,} ({metric} {self.best[metric]:.4f})"
        else:
            model = self._model(now)
            self.world.on_first(lambda: files.save(files.final, "model", model))
        self.reporter.say(
            f"Finished {now.step:,} steps in {duration(now.elapsed)}. Saved {files.final}{which}."
        )

    def _model(self, now: Moment) -> dict[str, Any]:
        latest = {line["split"]: line for line in self.reporter.history}
        return ModelFile(
            name="",
            settings=self.settings,
            schema=self.data.schema,
            weights=self.updater.parallel.full_weights(),
            step=now.step,
            elapsed=now.elapsed,
            metrics=[latest[split] for split in ("train", "valid") if split in latest],
            origins=self.spec.origins,
        ).content()


def _line(split: str, now: Moment, metrics: Mapping[str, float]) -> MetricsLine:
    return {"split": split, "step": now.step, "elapsed": round(now.elapsed, 3), **metrics}
