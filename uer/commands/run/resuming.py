"""The settings that a command takes over from the run that it finds at its output path."""

import contextlib
import glob
from dataclasses import dataclass
from typing import Any, Self

from uer import storage
from uer.data.options import BatchOptions
from uer.errors import UerError
from uer.logs.metrics import as_json
from uer.nn.options import HEAD_FORMS, TransformerOptions
from uer.settings import GIVEN, Origin, Settings
from uer.storage.run_paths import RunPaths
from uer.training.identity import Identity
from uer.training.options import OutputOptions

# Beside the settings that decide the result. Devices and one-off switches are never taken over.
HABITS = (
    "sharding", "activation_checkpointing", "report_steps",
    "save_checkpoint_steps", "save_checkpoint_minutes", "keep_checkpoints",
)  # fmt: skip
EVALUATION_INTERVALS = ("eval_steps", "eval_epochs")
TRAINING_DATA = ("dataset_path", "corpus_path")
HELD_OUT_DATA = ("valid_dataset_path", "valid_corpus_path")


@dataclass(frozen=True)
class EarlierRun:
    """An unfinished run supplies every setting that the command does not give.

    Where the run is finished, or `--overwrite` is given, a flag that is left out asks for another
    run. It then supplies only the defaults that it took, so that it survives a change of defaults.
    """

    settings: dict[str, Any]
    origins: dict[str, str] | None
    """None in files of format 1, which do not say what their command gave."""
    identity: Identity
    is_finished: bool

    @classmethod
    def at(cls, output_model_path: str) -> Self | None:
        paths = RunPaths(output_model_path)
        for path in paths.existing():
            with contextlib.suppress(UerError):
                if stored := paths.read_own(path):
                    identity, is_finished = Identity(**stored["identity"]), path == paths.final
                    return cls(stored["settings"], stored.get("origins"), identity, is_finished)
        return None

    def input_paths(self, settings: Settings) -> dict[str, Any]:
        paths: dict[str, Any] = {}
        if self._supplies(settings, *TRAINING_DATA):
            paths["dataset_path"] = self._find(self.identity.datasets, "dataset_path", settings)
        if self._supplies(settings, *HELD_OUT_DATA, "valid_fraction"):
            paths["valid_dataset_path"] = self._find(
                self.identity.held_out, "valid_dataset_path", settings
            )
        if self._supplies(settings, "pretrained_model_path"):
            paths["pretrained_model_path"] = self.settings["pretrained_model_path"]
        return {name: value for name, value in paths.items() if value}

    def other_settings(self, settings: Settings, world_size: int) -> dict[str, Any]:
        names = [
            name for name in (*self.identity.settings, *HABITS) if self._supplies(settings, name)
        ]
        if self._supplies(settings, *EVALUATION_INTERVALS):
            names += EVALUATION_INTERVALS
        values = {name: self.settings[name] for name in names if name in self.settings}
        # A run that began before heads had forms keeps BERT's, whatever its source suggests.
        values |= {n: getattr(TransformerOptions, n) for n in HEAD_FORMS if n not in self.settings}
        return values | self._batch_split(settings, world_size)

    def notes(self, settings: Settings) -> list[str]:
        """Names what the last command gave, and this one takes over."""
        taken = [
            f"--{name} {as_json(value)}"
            for name, value in settings[Origin.RESUMED].items()
            if (self.origins or {}).get(name) in GIVEN
        ]
        return [f"from the checkpoint: {' '.join(taken)}"] if taken else []

    def _supplies(self, settings: Settings, *names: str) -> bool:
        """For one setting, or for several of which any one replaces the others."""
        if settings.given.keys() & names:
            return False
        if not (self.is_finished or settings.take(OutputOptions).overwrite):
            return True
        if self.origins is None:
            return not self.is_finished
        chosen = (*GIVEN, Origin.FOREIGN_CONFIG, Origin.DATASET, Origin.SOURCE_MODEL)
        now = settings.origins
        return not any(self.origins.get(n) in chosen or now.get(n) in chosen for n in names)

    def _batch_split(self, settings: Settings, world_size: int) -> dict[str, int]:
        """The stored factors of an update, unless the command divides it in another way."""
        stored = {name: self.settings[name] for name in ("batch_size", "accumulation_steps")}
        size = self.identity.update_size
        if self._supplies(settings, *stored, "world_size"):
            # On other processes than before, accumulation makes up the difference.
            stored["accumulation_steps"] = max(size // (stored["batch_size"] * world_size), 1)
        taken = {name: value for name, value in stored.items() if self._supplies(settings, name)}
        batches = settings.with_layer(Origin.RESUMED, taken).take(BatchOptions)
        return taken if batches.update_size(world_size) == size else {}

    def _find(self, fingerprints: list[str], flag: str, settings: Settings) -> list[str]:
        """The run's datasets, among those that it was given and those that it made."""
        made = glob.glob(f"{glob.escape(settings.take(OutputOptions).output_model_path)}.*.pt")
        paths = {}
        for path in (*made, *self.settings[flag]):
            with contextlib.suppress(UerError):
                paths[storage.load(path, "dataset")["fingerprint"]] = path
        return [paths[each] for each in fingerprints if each in paths]
