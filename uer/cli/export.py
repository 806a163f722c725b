from typing import Any

from uer.exporting import export, export_sections

sections = export_sections


def run(**typed: Any) -> None:
    exported = export(**typed)
    print(f"Wrote {exported.path} as {exported.architecture}.")
    if exported.left_out:
        print(f"It has no place for {', '.join(exported.left_out)}.")
