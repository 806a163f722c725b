from typing import Any

from uer import catalogue
from uer.cli.inputs import InputOptions, take
from uer.generation import GenerationOptions
from uer.model import LoadOptions

POSITIONAL = "text"


def sections() -> catalogue.Sections:
    return catalogue.sections(LoadOptions, InputOptions, GenerationOptions)


def run(**typed: Any) -> None:
    """One line for each prompt."""
    model, inputs, options = take(typed, GenerationOptions)
    written = model.stream_generate(inputs.texts(), options)
    inputs.write(text.replace("\n", "\\n").replace("\r", "\\r") for text in written)
