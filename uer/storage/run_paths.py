"""The names of a run's files, and whether a file with such a name is that run's."""

import re
from pathlib import Path
from typing import Any

from uer.errors import RunError, UerError
from uer.storage.formats import load
from uer.storage.torch_files import Damaged


class RunPaths:
    def __init__(self, output_model_path: str) -> None:
        self.final = Path(output_model_path)
        self.best, self.logs = Path(f"{self.final}-best"), Path(f"{self.final}.logs")

    def numbered(self) -> dict[int, Path]:
        """All that is named like a checkpoint, by step, newest first."""
        pattern = re.compile(re.escape(self.final.name) + r"-([1-9][0-9]*)")
        files = self.final.parent.iterdir() if self.final.parent.is_dir() else ()
        steps = {int(match[1]): file for file in files if (match := pattern.fullmatch(file.name))}
        return dict(sorted(steps.items(), reverse=True))

    def existing(self) -> list[Path]:
        """The final model, the checkpoints from the newest, and the best model."""
        return [p for p in (self.final, *self.numbered().values(), self.best) if p.exists()]

    def read_own(self, path: Path) -> dict[str, Any] | None:
        """The content of one of those, or None unless a run at this output path wrote it."""
        try:
            content = load(path, "model", "checkpoint") if path.is_file() else {}
        except (Damaged, RunError):
            raise
        except UerError:
            return None
        if "identity" not in content:
            return None
        if content["kind"] == "checkpoint":
            return content if path.name == f"{self.final.name}-{content['step']}" else None
        # Another run's final model can be named like this run's best one.
        is_anothers = Path(content["settings"]["output_model_path"]).name == path.name
        return content if path == self.final or (path == self.best and not is_anothers) else None
