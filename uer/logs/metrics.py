"""The lines of a run's metrics.jsonl."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MetricsLine = dict[str, Any]


def as_json(line: Any) -> str:
    """Strict JSON, which has no NaN."""
    return json.dumps(
        json.loads(json.dumps(line), parse_constant=lambda _: None), ensure_ascii=False
    )


def read_metrics(folder: Path) -> list[MetricsLine]:
    """The whole lines of metrics.jsonl. A killed run can leave half of one."""
    path, lines = folder / "metrics.jsonl", []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            lines.append(json.loads(text))
    return lines


def signed_score(line: MetricsLine | None, metric: str) -> float:
    """A figure, negated if it is a loss. One that is missing or NaN is the worst."""
    value = line.get(metric) if line else None
    if value is None or math.isnan(value):
        return -math.inf
    return -value if metric.startswith(("loss", "perplexity")) else value


def available_metric(wanted: str, line: MetricsLine) -> str:
    """A target's usual figure may not exist for some data. Accuracy then serves, or the loss."""
    accuracies = [name for name in line if name.startswith("acc_")]
    return wanted if wanted in line else [*accuracies, "loss"][0]


def scalars(line: MetricsLine) -> Iterator[tuple[str, float]]:
    """A line's figures, with those of each dataset in a mixture."""
    for name, value in line.items():
        if isinstance(value, dict):
            yield from ((f"{name}/{inner}", number) for inner, number in scalars(value))
        elif name not in ("split", "step"):
            yield name, value
