"""Which files at a run's output path to resume from, and which to keep."""

import contextlib
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import torch

from uer import storage
from uer.errors import RunError, UerError
from uer.settings import Origin
from uer.storage.run_paths import RunPaths
from uer.training.identity import Identity
from uer.training.spec import RunSpec

TIMED_CHECKPOINTS_KEPT = 2
SECONDS_TO_WAIT_FOR_LOCK = 5


@dataclass
class Found:
    """What a run finds at its output path."""

    run_id: str
    """It stays as the run's first file has it, in whichever version the run goes on."""
    checkpoint: Path | None = None
    finished: bool = False
    best: dict[str, Any] | None = None
    """The held-out line of the best model so far."""
    notes: list[str] = field(default_factory=list)
    obsolete: list[Path] = field(default_factory=list)
    """The files of an earlier, different run at this path, which `--overwrite` deletes."""
    taken_steps: set[int] = field(default_factory=set)
    """Those at which a checkpoint would get the name of someone else's file."""


class RunFiles(RunPaths):
    def __init__(self, spec: RunSpec, identity: Identity) -> None:
        super().__init__(spec.output.output_model_path)
        self.options, self.identity = spec.output, identity
        # The source model is compared as a whole, and may state settings that a run predates.
        inherited = (Origin.SOURCE_MODEL, Origin.RESUMED)
        self.chosen = [name for name, origin in spec.origins.items() if origin not in inherited]
        self.source = spec.source and Path(spec.source.name).resolve()
        self.run_id = identity.digest
        self._lock: IO[str] | None = None

    def survey(self, verify: bool = False) -> Found:
        """Changes nothing. Without `--overwrite`, refuses a path that holds another run."""
        storage.nearest_folder(self.final)
        found, steps = Found(self.run_id), {path: step for step, path in self.numbered().items()}
        for path in self.existing():
            try:
                content = self.read_own(path)
                if content:
                    self._sort_in(path, content, found, verify)
            except storage.Damaged:
                found.notes.append(f"{path} is damaged, so it is passed over.")
                continue
            if not content and path in steps:
                found.taken_steps.add(steps[path])
            elif not content:
                raise UerError(
                    f"{path} was not written by a run at this output path, so not even "
                    "--overwrite replaces it. Choose another --output_model_path, or delete it."
                )
        return found

    def _sort_in(self, path: Path, content: dict[str, Any], found: Found, verify: bool) -> None:
        if path.resolve() == self.source:
            raise UerError(f"The run would replace {path}. Choose another --output_model_path.")
        if problem := self._difference(content["identity"]):
            if not self.options.overwrite:
                raise UerError(
                    f"{path} holds {problem}. Choose another --output_model_path, or pass "
                    "--overwrite to delete it and start anew."
                )
            found.obsolete.append(path)
            return
        is_needed = path == self.best or not found.checkpoint
        if path == self.final or (verify and is_needed and not found.finished):
            storage.verify(path)
        found.run_id = content["run_id"]
        if path == self.final:
            found.finished = True
        elif path == self.best:
            found.best = content["metrics"][-1]
        else:
            found.checkpoint = found.checkpoint or path

    def _difference(self, stored: Mapping[str, Any]) -> str | None:
        if changed := self.identity.changes_since(Identity(**stored), self.chosen):
            return f"a different run: {'; '.join(changed[:5])}"
        if stored["plugins"] != self.identity.plugins and not self.options.accept_changed_plugin:
            return (
                "this run, but its plugin's source has changed since (to resume it all the same, "
                "pass --accept_changed_plugin)"
            )
        return None

    def claim(self) -> Found:
        """Takes the path for this process alone, until `close` or the process's end."""
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            self._lock = open(self.logs / ".lock", "w")  # noqa: SIM115
        except OSError as error:
            raise UerError(
                f"Cannot write {self.logs}: {error.strerror}. Choose another --output_model_path."
            ) from None
        if not storage.lock_within(self._lock, SECONDS_TO_WAIT_FOR_LOCK):
            raise UerError(
                f"Another live run is writing to {self.final}. "
                "Stop it, or choose another --output_model_path."
            )
        found = self.survey(verify=True)
        self.run_id = found.run_id
        return found

    def clear(self, obsolete: list[Path]) -> None:
        """Deletes the earlier run's files, and whatever a killed save has left."""
        leftover = re.compile(rf"\.{re.escape(self.final.name)}(-[0-9]+|-best)?\.partial")
        stale = [file for file in self.final.parent.iterdir() if leftover.fullmatch(file.name)]
        if obsolete:
            stale += [*self.logs.glob("events.out.tfevents.*"), self.logs / "train.log"]
        for path in (*obsolete, *stale):
            path.resolve().unlink(missing_ok=True)

    def make_best_final(self) -> None:
        shutil.move(self.best.resolve(), self.final.resolve())

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def save(self, path: Path, kind: str, content: dict[str, Any]) -> None:
        weights = content["weights"].values()
        if not all(torch.isfinite(w).all() for w in weights if w.is_floating_point()):
            raise RunError(f"The weights are not finite, so {path} was not written.")
        storage.save(path, kind, content | {"identity": vars(self.identity), "run_id": self.run_id})

    def save_checkpoint(self, step: int, content: dict[str, Any], prune: bool) -> Path:
        path = Path(f"{self.final}-{step}")
        self.save(path, "checkpoint", content)
        older = (file for saved_at, file in self.numbered().items() if saved_at <= step)
        keep = self.options.keep_checkpoints or TIMED_CHECKPOINTS_KEPT
        for file in list(filter(self._is_prunable, older))[keep:] if prune else ():
            file.unlink()
        return path

    def _is_prunable(self, path: Path) -> bool:
        with contextlib.suppress(UerError):
            if (content := self.read_own(path)) and not self._difference(content["identity"]):
                return bool(self.options.keep_checkpoints) or not content["by_steps"]
        return False
