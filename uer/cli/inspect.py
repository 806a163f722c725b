from typing import Any

from uer.errors import UerError
from uer.inspection import inspect, inspect_sections

POSITIONAL = "path"
sections = inspect_sections


def run(path: tuple[str, ...] = (), **typed: Any) -> None:
    if len(path) > 1:
        raise UerError("Name one dataset or model to inspect.")
    print(inspect(*path, **typed))
