"""What the readers of other tools' training data have in common."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from uer.data.example import Example


class ExampleFile(NamedTuple):
    """One file, of which only the start has been read."""

    path: Path
    defaults: dict[str, Any]
    """The target that it was made for, and the lengths to which it was padded."""
    examples: Callable[[], Iterator[Example]]
    """Each unpadded. For s2s, the term's labels are the target text."""
