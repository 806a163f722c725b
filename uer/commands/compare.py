"""`uer compare`: runs side by side, with those that differ only in their seed as one group."""

import json
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from uer.commands.flags import Sections, headed
from uer.errors import UerError, suggestion
from uer.logs.metrics import MetricsLine, available_metric, read_metrics, scalars, signed_score
from uer.settings import names_of, option, take_only
from uer.storage import require_replaceable, writing_output
from uer.training.options import OutputOptions, ReportOptions

POSITIONAL = "runs"
IGNORED = names_of([OutputOptions, ReportOptions]) | {
    "seed",
    "columns",
    "found_columns",
    "has_pairs",
}
AXES = {"steps": "step", "tokens": "tokens", "time": "elapsed"}


@dataclass
class CompareOptions:
    """Comparison"""

    metric: str = option("loss", "the figure to plot")
    against: Literal["steps", "tokens", "time"] = option("steps", "the plot's horizontal axis")
    plot_path: str = option("compare.png", "the plot's file: .png, .svg or .pdf")
    overwrite: bool = option(False, "replace a file there that is not an earlier plot")


def sections() -> Sections:
    return headed(CompareOptions)


class RunLog:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        given = Path(path)
        places = [
            Path(f"{given}.logs"),
            given,
            *(sorted(given.glob("*.logs")) if given.is_dir() else ()),
        ]
        found = [place for place in places if (place / "settings.json").is_file()]
        if len(found) != 1:
            raise UerError(
                f"{path} is not one run. Name its --output_model_path or its .logs folder."
            )
        self.folder = found[0].resolve()
        self.settings: dict[str, Any] = json.loads((self.folder / "settings.json").read_bytes())
        self.finished = self.folder.with_suffix("").exists()
        lines = read_metrics(self.folder)
        tokens = {line["step"]: line["tokens"] for line in lines if line["split"] == "train"}
        self.split = "valid" if any(line["split"] == "valid" for line in lines) else "train"
        self.curve: list[MetricsLine] = [
            dict(scalars(line)) | {"step": line["step"], "tokens": tokens.get(line["step"], 0)}
            for line in lines
            if line["split"] == self.split
        ]
        if not self.curve:
            raise UerError(f"{path} has reported nothing yet. Compare it once it has.")
        self.final = self.curve[-1]
        if self.settings["final_model"] == "best" and self.split == "valid":
            trained = self.curve[1:] or self.curve
            metric = available_metric(self.settings["best_metric"], self.final)
            self.final = max(trained, key=lambda line: signed_score(line, metric))


def compare(*runs: str | os.PathLike[str], **typed: Any) -> str:
    """Writes a plot of the curves, and returns a table of differing settings and final scores."""
    options = take_only(CompareOptions, typed)
    logs = list({log.folder: log for log in map(RunLog, runs)}.values())
    if not logs:
        raise UerError("Name the runs to compare, each by its --output_model_path.")
    names = dict.fromkeys(name for log in logs for name in log.settings if name not in IGNORED)
    # A setting that only one target has says no more than that target's name does.
    differing = [
        name
        for name in names
        if len({repr(log.settings[name]) for log in logs if name in log.settings}) > 1
    ]
    groups: dict[tuple[str, ...], list[RunLog]] = {}
    for log in logs:
        state = log.split + ("" if log.finished else ", unfinished")
        groups.setdefault(
            (*(_shown(log.settings.get(name)) for name in differing), state), []
        ).append(log)

    figures = [
        name
        for name in dict.fromkeys(n for log in logs for n in log.final)
        if name not in ("lr", "grad_norm")
    ]
    if options.metric not in figures:
        raise UerError(f"No run reports {options.metric!r}.{suggestion(options.metric, figures)}")
    header = [*differing, "scores", "runs", *figures]
    columns = [
        [
            *key,
            str(len(members)),
            *(_spread([m.final.get(name) for m in members]) for name in figures),
        ]
        for key, members in groups.items()
    ]
    labels = [
        ", ".join(f"{n}={v}" for n, v in zip(differing, key, strict=False)) or "all"
        for key in groups
    ]
    _plot(list(zip(labels, groups.values(), strict=True)), options)
    widths = [max(map(len, column)) for column in (header, *columns)]
    rows = zip(header, *columns, strict=True)
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*table, f"Plot: {options.plot_path}"])


def main(runs: tuple[str, ...] = (), **typed: Any) -> None:
    print(compare(*runs, **typed))


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "-" if value is None else str(value)


def _spread(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return "-"
    mean = statistics.mean(known)
    digits = 0 if abs(mean) >= 1000 or all(isinstance(value, int) for value in known) else 4
    deviation = f" ± {statistics.stdev(known):,.{digits}f}" if len(known) > 1 else ""
    return f"{mean:,.{digits}f}{deviation}"


def _plot(groups: list[tuple[str, list[RunLog]]], options: CompareOptions) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    path = Path(options.plot_path)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UerError(f"--plot_path {path} must end in .png, .svg or .pdf.")
    require_replaceable(path, "plot_path", options.overwrite)
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, 5), layout="constrained")
        axes = figure.subplots()
        for index, (label, members) in enumerate(groups):
            for log in members:
                points = [line for line in log.curve if line.get(options.metric) is not None]
                x, y = (
                    [line[name] for line in points]
                    for name in (AXES[options.against], options.metric)
                )
                axes.plot(x, y, color=f"C{index}", label=label if log is members[0] else None)
        splits = " or ".join(sorted({log.split for _, members in groups for log in members}))
        unit = "seconds" if options.against == "time" else options.against
        axes.set(xlabel=unit, ylabel=f"{options.metric} ({splits})")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
        with writing_output(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
