"""The files at a run's output path: whose they are, which to resume from, and which to keep."""

import contextlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import torch

from uer import storage
from uer.errors import RunError, UerError
from uer.settings import option

TIMED_CHECKPOINTS_KEPT = 2
SECONDS_TO_WAIT_FOR_LOCK = 5


@dataclass
class OutputOptions:
    """Output"""

    output_model_path: str = option("out/model.bin", "the final model; other files go beside it")
    save_checkpoint_steps: int = option(10000, "save a checkpoint every so many steps", minimum=1)
    save_checkpoint_minutes: float = option(15.0, "and after this long without one", minimum=0)
    keep_checkpoints: int | None = option(
        None,
        "keep only the newest so many; by default all saved by steps, and two others",
        minimum=1,
    )
    overwrite: bool = option(False, "delete a different run's files at this path, and start anew")
    accept_changed_plugin: bool = option(False, "resume although a plugin's source has changed")


@dataclass
class Start:
    """What a run finds at its output path."""

    checkpoint: Path | None = None
    finished: bool = False
    best: dict[str, Any] | None = None
    """The held-out line of the best model so far."""
    notes: list[str] = field(default_factory=list)
    obsolete: list[Path] = field(default_factory=list)


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Settings that only one side has count too, unless they are at an empty value."""
    names = [name for name in stored | wanted if stored.get(name) != wanted.get(name)]  # type: ignore[operator]
    return [
        f"{name} differs"
        if name.startswith("the ")
        else f"{name} was {stored.get(name)}, now {wanted.get(name)}"
        for name in names
        if (name in stored and name in wanted) or stored.get(name) or wanted.get(name)
    ]


class Output:
    def __init__(self, options: OutputOptions, identity: dict[str, Any]) -> None:
        """`identity` holds the `settings` that decide the result, and each of the `plugins`."""
        self.options, self.identity = options, identity
        self.final = Path(options.output_model_path)
        self.best, self.logs = Path(f"{self.final}-best"), Path(f"{self.final}.logs")
        self._lock: IO[str] | None = None

    def checkpoints(self) -> dict[int, Path]:
        """By step, newest first."""
        pattern = re.compile(re.escape(self.final.name) + r"-([0-9]+)")
        files = self.final.parent.iterdir() if self.final.parent.is_dir() else ()
        steps = {int(match[1]): file for file in files if (match := pattern.fullmatch(file.name))}
        return dict(sorted(steps.items(), reverse=True))

    def owns(self, path: Path) -> bool:
        own = (self.final, self.best, *self.checkpoints().values())
        return path.resolve() in map(Path.resolve, own)

    def survey(self, verify: bool = False) -> Start:
        """Changes nothing. Refuses a path that holds anything but this run, unless told not to."""
        storage.nearest_folder(self.final)
        start = Start()
        for path in (self.final, *self.checkpoints().values(), self.best):
            if not path.exists():
                continue
            try:
                content = storage.load(path, "model", "checkpoint")
                problem = self._difference(content.get("identity"))
                is_needed = not (problem or start.finished or start.checkpoint)
                if verify and is_needed and not storage.is_intact(path):
                    raise storage.Damaged
            except storage.Damaged:
                start.notes.append(f"{path} is damaged, so it is passed over.")
                continue
            except RunError:
                raise
            except UerError as error:
                problem = f"a file of another kind ({error})"
            if problem and not self.options.overwrite:
                raise UerError(
                    f"{path} holds {problem}. Choose another --output_model_path, or pass "
                    "--overwrite to delete it and start anew."
                )
            if problem:
                start.obsolete.append(path)
            elif path == self.final:
                start.finished = True
            elif path == self.best:
                start.best = content["metrics"][-1]
            elif start.checkpoint is None and content["kind"] == "checkpoint":
                start.checkpoint = path
        return start

    def _difference(self, stored: Mapping[str, Any] | None) -> str | None:
        if stored is None:
            return "a model that this command did not train"
        if changed := differences(stored["settings"], self.identity["settings"]):
            return f"a different run: {'; '.join(changed[:5])}"
        if stored["plugins"] != self.identity["plugins"] and not self.options.accept_changed_plugin:
            return (
                "this run, but its plugin's source has changed since (to resume it all the same, "
                "pass --accept_changed_plugin)"
            )
        return None

    def claim(self) -> Start:
        """Takes the path for this process alone, until `release` or its end."""
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            self._lock = open(self.logs / ".lock", "w")  # noqa: SIM115
        except OSError as error:
            raise UerError(
                f"Cannot write {self.logs}: {error.strerror}. Choose another --output_model_path."
            ) from None
        deadline = time.monotonic() + SECONDS_TO_WAIT_FOR_LOCK
        while not storage.lock(self._lock, wait=False):
            if time.monotonic() > deadline:
                raise UerError(
                    f"Another live run is writing to {self.final}. "
                    "Stop it, or choose another --output_model_path."
                )
            time.sleep(0.1)
        start = self.survey(verify=True)
        leftover = re.compile(rf"\.{re.escape(self.final.name)}(-[0-9]+|-best)?\.partial")
        stale = [file for file in self.final.parent.iterdir() if leftover.fullmatch(file.name)]
        if start.obsolete:
            stale += [*self.logs.glob("events.out.tfevents.*"), self.logs / "train.log"]
        for path in (*start.obsolete, *stale):
            path.unlink(missing_ok=True)
        return start

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def save(self, path: Path, kind: str, content: dict[str, Any]) -> None:
        weights = content["weights"].values()
        if not all(torch.isfinite(w).all() for w in weights if w.is_floating_point()):
            raise RunError(f"The weights are not finite, so {path} was not written.")
        storage.save(path, kind, content | {"identity": self.identity})

    def save_checkpoint(self, step: int, content: dict[str, Any], prune: bool) -> Path:
        path = Path(f"{self.final}-{step}")
        self.save(path, "checkpoint", content)
        older = (file for saved_at, file in self.checkpoints().items() if saved_at <= step)
        keep = self.options.keep_checkpoints or TIMED_CHECKPOINTS_KEPT
        for file in list(filter(self._is_prunable, older))[keep:] if prune else ():
            file.unlink()
        return path

    def _is_prunable(self, path: Path) -> bool:
        with contextlib.suppress(UerError):
            content = storage.load(path, "checkpoint")
            is_own = not self._difference(content.get("identity"))
            return is_own and (bool(self.options.keep_checkpoints) or not content["by_steps"])
        return False
