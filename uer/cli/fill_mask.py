from typing import Any

from uer import catalogue
from uer.cli.inputs import InputOptions, take
from uer.inference.mask_filling import FillOptions
from uer.inference.model import LoadOptions

POSITIONAL = "text"


def sections() -> catalogue.Sections:
    return catalogue.sections(LoadOptions, InputOptions, FillOptions)


def run(**typed: Any) -> None:
    """One line for each text, with ` | ` between its masks."""
    model, inputs, options = take(typed, FillOptions)
    inputs.write(
        " | ".join("  ".join(f"{token} {odds:.3f}" for token, odds in mask) for mask in masks)
        for masks in model.stream_fill_mask(filter(None, inputs.texts(model)), options)
    )
