"""The options of a run, apart from those of its architecture, optimizer and processes."""

import math
from dataclasses import dataclass
from typing import Literal

from uer.data.holdout import DEFAULT_FRACTION, DEFAULT_MAX_TOKENS
from uer.distributed.parallel import Sharding
from uer.errors import UerError
from uer.kernels.precision import fastest_precision
from uer.settings import Origin, Settings, names_of, option

DEFAULT_EPOCHS = 3
# Compiling takes about a minute, which only a GPU run of this much work or time wins back.
FLOPS_WORTH_COMPILING, MINUTES_WORTH_COMPILING = 5e16, 5


@dataclass
class DataOptions:
    """Data"""

    dataset_path: list[str] = option(
        [],
        "one dataset from preprocess.py, or several to mix; or UER-py's, or BERT's TFRecords",
        names="file",
    )
    dataset_weights: list[float] = option(
        [], "each dataset's share of the examples; by default its size", minimum=1e-9
    )
    valid_dataset_path: list[str] = option([], "held-out datasets", names="file")
    valid_corpus_path: list[str] = option(
        [], "or a held-out corpus, preprocessed like the data", names="file"
    )
    valid_fraction: float | None = option(
        None,
        f"hold out this share of whole documents; by default {DEFAULT_FRACTION:.0%}, "
        f"at most about {DEFAULT_MAX_TOKENS:,} tokens",
        minimum=0,
        maximum=0.5,
    )

    def __post_init__(self) -> None:
        if (self.valid_dataset_path or self.valid_corpus_path) and self.valid_fraction:
            raise UerError("Give held-out data or --valid_fraction, not both.")


@dataclass
class Budget:
    """Length of the run"""

    total_steps: int | None = option(None, "optimizer updates", minimum=1)
    epochs: float | None = option(
        None, f"passes over the data; {DEFAULT_EPOCHS} if no length is given", minimum=1e-9
    )
    train_minutes: float | None = option(None, "minutes by rank 0's clock", minimum=1e-9)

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
class BatchOptions:
    """Batches"""

    batch_size: int = option(32, "sequences in one process's micro-batch", minimum=1)
    accumulation_steps: int = option(1, "micro-batches in one update", minimum=1)
    seed: int = option(7, "decides weights, order, masks and dropout", minimum=0)

    def update_size(self, world_size: int) -> int:
        return self.batch_size * self.accumulation_steps * world_size

    def micro_batches(self, first: int, rank: int) -> list[range]:
        """A rank's positions in the stream, for the update that starts at `first`."""
        start = first + rank * self.update_size(1)
        starts = range(start, start + self.update_size(1), self.batch_size)
        return [range(at, at + self.batch_size) for at in starts]


@dataclass
class PrecisionOptions:
    """Precision"""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = option(
        "auto", "of matrix products; auto is bf16 where the hardware has it"
    )

    def resolve(self, device_type: str) -> str:
        return fastest_precision(device_type) if self.precision == "auto" else self.precision


@dataclass
class ComputeOptions(PrecisionOptions):
    """Speed and memory"""

    compile: Literal["auto", "on", "off"] = option(
        "auto", "auto compiles layers for long runs on a GPU"
    )
    activation_checkpointing: bool = option(False, "recompute layers in the backward pass")
    sharding: Sharding = option("none", "optimizer divides its state among the processes")

    def compiles(self, device_type: str, flops: float, minutes: float) -> bool:
        is_long = flops >= FLOPS_WORTH_COMPILING or minutes >= MINUTES_WORTH_COMPILING
        pays = is_long and device_type == "cuda"
        return self.compile == "on" or (self.compile == "auto" and pays)


@dataclass
class ReportOptions:
    """Reports"""

    report_steps: int | None = option(
        None, "report every so many steps; by default every 100, or after 30 seconds", minimum=1
    )
    eval_steps: int | None = option(
        None,
        "score held-out data every so many steps; by default 1,000, and each tenth of the run",
        minimum=1,
    )
    eval_epochs: float | None = option(None, "or every so many epochs", minimum=1e-9)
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
        "out/model.bin", "the final model; other files go beside it", names="file"
    )
    save_checkpoint_steps: int = option(10000, "save a checkpoint every so many steps", minimum=1)
    save_checkpoint_minutes: float = option(15.0, "and after this long without one", minimum=0)
    keep_checkpoints: int | None = option(
        None,
        "keep only this many, the newest; by default all saved by steps, and the last two by time",
        minimum=1,
    )
    overwrite: bool = option(False, "delete a different run's files at this path, and start anew")
    accept_changed_plugin: bool = option(False, "resume although a plugin's source has changed")
