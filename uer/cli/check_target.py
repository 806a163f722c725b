from typing import Any

from uer.checking import check_sections, check_target

POSITIONAL = "target"
sections = check_sections


def run(**typed: Any) -> None:
    print(check_target(**typed))
