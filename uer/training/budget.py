"""How long a run is, and how its examples divide into updates."""

import math
from dataclasses import dataclass

from uer.errors import UerError
from uer.settings import Settings, names_of, option

DEFAULT_EPOCHS = 3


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
        settings.take(cls)
        for layer in (settings.typed, settings.config, settings.fallbacks):
            given = {name: layer[name] for name in names_of([cls]) if layer.get(name) is not None}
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
