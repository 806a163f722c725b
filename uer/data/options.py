"""Which datasets a run reads, and how their examples divide into updates."""

from dataclasses import dataclass

from uer.data.holdout import DEFAULT_FRACTION, DEFAULT_MAX_TOKENS
from uer.errors import UerError
from uer.settings import option

MOST_EXAMPLES_PER_PROCESS = 2**18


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
class BatchOptions:
    """Batches"""

    batch_size: int = option(
        32,
        "sequences in one process's micro-batch; from scratch, by rule",
        minimum=1,
        maximum=2**17,
    )
    accumulation_steps: int = option(1, "micro-batches in one update", minimum=1, maximum=2**14)
    seed: int = option(7, "decides weights, order, masks and dropout", minimum=0)

    def __post_init__(self) -> None:
        if self.update_size(1) > MOST_EXAMPLES_PER_PROCESS:
            raise UerError(
                f"--batch_size x --accumulation_steps must be at most "
                f"{MOST_EXAMPLES_PER_PROCESS:,}."
            )

    def update_size(self, world_size: int) -> int:
        return self.batch_size * self.accumulation_steps * world_size

    def micro_batches(self, first: int, rank: int) -> list[range]:
        """A rank's positions in the stream, for the update that starts at `first`."""
        start = first + rank * self.update_size(1)
        starts = range(start, start + self.update_size(1), self.batch_size)
        return [range(at, at + self.batch_size) for at in starts]
