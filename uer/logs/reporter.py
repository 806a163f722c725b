"""Tells the terminal, train.log, metrics.jsonl and TensorBoard how a run is going."""

import contextlib
import datetime
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uer.logs.metrics import MetricsLine, as_json, read_metrics, scalars
from uer.storage import replacing


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


class Reporter:
    """It says nothing, as every rank but the first should."""

    def __init__(self) -> None:
        self.history: list[MetricsLine] = []

    def open_logs(self) -> None: ...

    def say(self, text: str) -> None: ...

    def record(
        self, line: MetricsLine, progress: float, seconds_left: float | None = None
    ) -> None: ...

    def close(self) -> None: ...


class LoggingReporter(Reporter):
    """It prints at once, but leaves the folder as it is until `open_logs`."""

    def __init__(
        self, folder: Path, settings: MetricsLine, resumed_step: int | None, quiet: bool
    ) -> None:
        self.folder, self.settings, self.quiet = folder, settings, quiet
        # What came after the checkpoint is about to happen again.
        self.kept_step = -1 if resumed_step is None else resumed_step
        self.history = [line for line in read_metrics(folder) if line["step"] <= self.kept_step]
        self.board: Any = None
        self._said: list[str] = []
        self._warned = False

    def open_logs(self) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with replacing(self.folder / "metrics.jsonl") as file:
            file.writelines(f"{as_json(line)}\n".encode() for line in self.history)
        with replacing(self.folder / "settings.json") as file:
            file.write(json.dumps(self.settings, indent=2).encode())
        self.board = SummaryWriter(str(self.folder), purge_step=self.kept_step + 1, flush_secs=30)
        self._append("train.log", "\n".join(self._said))
        for line in self.history:
            if line["step"] > self.kept_step:
                self._plot(line)

    @contextlib.contextmanager
    def _ignoring_write_errors(self) -> Iterator[None]:
        """A closed terminal or a full disk is no reason to drop the steps since the last save."""
        try:
            yield
        except OSError as error:
            if not self._warned:
                self._warned = True
                with contextlib.suppress(OSError):
                    print(f"Cannot write the logs: {error}. Training goes on.", file=sys.stderr)

    def _append(self, name: str, text: str) -> None:
        with self._ignoring_write_errors(), open(self.folder / name, "a", encoding="utf-8") as file:
            file.write(f"{text}\n")

    def _plot(self, line: MetricsLine) -> None:
        with self._ignoring_write_errors():
            for name, value in scalars(line):
                self.board.add_scalar(
                    f"{line['split']}/{name}", math.nan if value is None else value, line["step"]
                )

    def say(self, text: str) -> None:
        if self.board:
            self._append("train.log", text)
        else:
            self._said.append(text)
        if not self.quiet:
            with self._ignoring_write_errors():
                print(text, flush=True)

    def record(self, line: MetricsLine, progress: float, seconds_left: float | None = None) -> None:
        self.history.append(json.loads(as_json(line)))
        if self.board:
            self._append("metrics.jsonl", as_json(line))
            self._plot(line)
        figures = [_figure(name, value) for name, value in scalars(line) if _is_shown(name, line)]
        losses = (value for name, value in line.items() if name.startswith("loss_"))
        if math.isnan(line["loss"]) and not any(
            map(math.isnan, [*losses, line.get("grad_norm", 0)])
        ):
            figures = ["no loss: these examples have nothing to predict"]
        if seconds_left is not None and progress < 1:
            figures.append(f"{duration(seconds_left)} left")
        self.say(f"{line['split']}  step {line['step']:>6} {progress:>4.0%}  {'  '.join(figures)}")

    def close(self) -> None:
        with self._ignoring_write_errors():
            if self.board:
                self.board.close()


def _is_shown(name: str, line: MetricsLine) -> bool:
    if name.startswith("datasets/"):
        return name.endswith("/loss")
    if name.startswith("loss_"):
        return line[name] != line["loss"] and name != "loss_scale"
    return name not in ("elapsed", "tokens", "grad_norm") and (name != "skipped" or line[name])


def _figure(name: str, value: float) -> str:
    if name == "tokens_per_s":
        return f"{value:,.0f} tokens/s"
    if name == "lr" or not math.isfinite(value) or value >= 1e6:
        return f"{name} {value:.2g}"
    return f"{name.removeprefix('datasets/')} {value:.{0 if isinstance(value, int) else 3}f}"
