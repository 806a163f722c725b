"""`uer fill-mask`: a line of candidates for each text, with ` | ` between its masks."""

from typing import Any

from uer.commands.applying import InputOptions, as_function, prepare
from uer.commands.flags import Sections, headed
from uer.inference.model import Model
from uer.inference.options import (
    FillOptions,
    LoadOptions,
)
from uer.inference.outputs import one_for_each

POSITIONAL = "text"
fill_mask = as_function(Model.fill_mask)


def sections() -> Sections:
    return headed(LoadOptions, InputOptions, FillOptions)


def main(**typed: Any) -> None:
    model, inputs, options = prepare(typed, FillOptions)
    texts = model.usable_prompts(inputs.texts(model), to_fill=True)
    filled = one_for_each(texts, lambda each: model.stream_fill_mask(each, options), "[MASK]")
    lines = (
        " | ".join("  ".join(f"{c.token} {c.probability:.3f}" for c in mask) for mask in masks)
        for masks in filled
    )
    inputs.write_texts("candidates", lines)
