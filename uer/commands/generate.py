"""`uer generate`: a line of generated text for each prompt."""

from typing import Any

from uer.commands.applying import InputOptions, as_function, prepare
from uer.commands.flags import Sections, headed
from uer.inference.model import Model
from uer.inference.options import (
    LoadOptions,
)
from uer.inference.outputs import one_line
from uer.model.search import GenerationOptions

POSITIONAL = "text"
generate = as_function(Model.generate)


def sections() -> Sections:
    return headed(LoadOptions, InputOptions, GenerationOptions)


def main(**typed: Any) -> None:
    model, inputs, options = prepare(typed, GenerationOptions)
    inputs.write(map(one_line, model.stream_generate(inputs.texts(model), options)))
