from typing import Any

from uer import catalogue
from uer.cli.inputs import InputOptions, take
from uer.inference.model import LoadOptions
from uer.inference.outputs import one_line
from uer.model.search import GenerationOptions

POSITIONAL = "text"


def sections() -> catalogue.Sections:
    return catalogue.sections(LoadOptions, InputOptions, GenerationOptions)


def run(**typed: Any) -> None:
    """One line for each prompt."""
    model, inputs, options = take(typed, GenerationOptions)
    inputs.write(map(one_line, model.stream_generate(inputs.texts(model), options)))
