"""The learning rate over a run."""

import math
from dataclasses import dataclass
from typing import Literal

from uer.errors import UerError
from uer.settings import option


@dataclass
class Schedule:
    """Learning rate"""

    learning_rate: float = option(1e-4, "the peak rate; from scratch, by rule", minimum=0)
    warmup: float = option(
        0.1, "the share of the run that warms up; from scratch, by rule", minimum=0, maximum=1
    )
    scheduler: Literal[
        "linear", "cosine", "polynomial", "constant", "inverse_sqrt", "wsd", "bert"
    ] = option(
        "linear", "the decay after warm-up; bert is the 2019 formula, which decays from step 0"
    )
    decay_power: float = option(2.0, "the exponent of the polynomial scheduler", minimum=0)
    decay_share: float = option(
        0.3, "the last share of the run, over which wsd decays", minimum=1e-9, maximum=1
    )

    def __post_init__(self) -> None:
        if self.scheduler == "inverse_sqrt" and not self.warmup:
            raise UerError("--scheduler inverse_sqrt needs a --warmup above 0.")

    def rate(self, progress: float, step_share: float = 0.0) -> float:
        """The rate of an update that starts at `progress`, and takes `step_share` of the run."""
        # The curves are 0 at either end, where an update would be wasted. bert's is kept as is.
        earliest = step_share / 2 if self.warmup and self.scheduler != "bert" else 0
        progress = min(max(progress, earliest), 1 - step_share / 2)
        return self.learning_rate * self._factor(progress)

    def _factor(self, progress: float) -> float:
        if progress < self.warmup:
            return progress / self.warmup
        left = (1 - progress) / (1 - self.warmup)
        match self.scheduler:
            case "linear":
                return left
            case "cosine":
                return (1 - math.cos(math.pi * left)) / 2
            case "polynomial":
                return left**self.decay_power
            case "constant":
                return 1.0
            case "inverse_sqrt":
                return math.sqrt(self.warmup / progress)
            case "wsd":
                return min((1 - progress) / min(self.decay_share, 1 - self.warmup), 1.0)
            case "bert":
                return 1 - progress
