"""The options of a run's length, arithmetic, reports and files."""

import math
from dataclasses import dataclass
from typing import Literal

from uer.distributed.parallel import Sharding
from uer.errors import UerError
from uer.kernels.precision import PrecisionOptions
from uer.settings import Origin, Settings, names_of, option

DEFAULT_EPOCHS = 3
GPU_WORKERS = 3


@dataclass
class Budget:
    """Length of the run"""

    total_steps: int | None = option(None, "optimizer updates", minimum=1, maximum=10**12)
    epochs: float | None = option(
        None,
        f"passes over the data; {DEFAULT_EPOCHS} if no length is given",
        minimum=1e-9,
        maximum=10**9,
    )
    train_minutes: float | None = option(
        None, "minutes by rank 0's clock", minimum=1e-9, maximum=10**9
    )

    @classmethod
    def of(cls, settings: Settings) -> "Budget":
        """A budget in any unit replaces those of the layers below it."""
        for origin in Origin:
            given = {
                k: v for k, v in settings[origin].items() if k in names_of([cls]) and v is not None
            }
            if len(given) > 1:
                raise UerError(f"Give only one of --{' and --'.join(sorted(given))}.")
            if given:
                return Settings(given).take(cls)
        return cls(epochs=DEFAULT_EPOCHS)

    def steps(self, examples: int, update_size: int) -> int | None:
        """None if the clock decides."""
        return math.ceil(self.epochs * examples / update_size) if self.epochs else self.total_steps


@dataclass
class ComputeOptions(PrecisionOptions):
    """Speed and memory"""

    compile: Literal["auto", "on", "off"] = option(
        "auto", "auto compiles the step on a GPU, if the run is long enough to gain"
    )
    activation_checkpointing: bool = option(False, "recompute layers in the backward pass")
    sharding: Sharding = option("none", "optimizer divides its state among the processes")
    loader_workers: int | None = option(
        None,
        f"processes that build each rank's batches; by default {GPU_WORKERS} on a GPU, else 0",
        minimum=0,
        maximum=2**8,
    )

    def workers(self, device_type: str) -> int:
        default = 0 if device_type == "cpu" else GPU_WORKERS
        return default if self.loader_workers is None else self.loader_workers


@dataclass
class ReportOptions:
    """Reports"""

    report_steps: int | None = option(
        None,
        "report every so many steps; by default every 100, or after 30 seconds",
        minimum=1,
        maximum=10**12,
    )
    eval_steps: int | None = option(
        None,
        "score held-out data every so many steps; by default 1,000, and each tenth of the run",
        minimum=1,
        maximum=10**12,
    )
    eval_epochs: float | None = option(None, "or every so many epochs", minimum=1e-9, maximum=10**9)
    quiet: bool = option(False, "write the logs, but print nothing")


@dataclass
class SelectionOptions:
    """The best model"""

    best_metric: str = option(
        "loss", "the held-out figure that picks it; losses and perplexity should fall, others rise"
    )
    final_model: Literal["last", "best"] = option("last", "which becomes --output_model_path")


@dataclass
class OutputOptions:
    """Output"""

    output_model_path: str = option(
        "out/model.bin", "the final model; other files go beside it", names="output"
    )
    save_checkpoint_steps: int = option(
        10000, "save a checkpoint every so many steps", minimum=1, maximum=10**12
    )
    save_checkpoint_minutes: float = option(15.0, "and after this long without one", minimum=0)
    keep_checkpoints: int | None = option(
        None,
        "keep only this many, the newest; by default all saved by steps, and the last two by time",
        minimum=1,
        maximum=10**12,
    )
    overwrite: bool = option(False, "delete a different run's files at this path, and start anew")
    accept_changed_plugin: bool = option(False, "resume although a plugin's source has changed")
