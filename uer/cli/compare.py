from typing import Any

from uer import catalogue
from uer.comparing import CompareOptions, compare

POSITIONAL = "runs"


def sections() -> catalogue.Sections:
    return catalogue.sections(CompareOptions)


def run(runs: tuple[str, ...] = (), **typed: Any) -> None:
    print(compare(*runs, **typed))
