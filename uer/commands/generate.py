"""`uer generate`: a line of generated text for each prompt."""

import functools
from typing import Any

from uer.commands.applying import InputOptions, as_function, prepare
from uer.commands.flags import Sections, headed
from uer.inference.model import Model
from uer.inference.options import (
    LoadOptions,
)
from uer.inference.outputs import one_for_each
from uer.nn.search import GenerationOptions

POSITIONAL = "text"
generate = as_function(Model.generate)


def sections() -> Sections:
    return headed(LoadOptions, InputOptions, GenerationOptions)


def main(**typed: Any) -> None:
    model, inputs, options = prepare(typed, GenerationOptions)
    generated = functools.partial(model.stream_generate, options=options)
    if inputs.text:  # An empty prompt that was typed asks for text from nothing.
        inputs.write_texts("text", generated(inputs.text))
    else:
        prompts = model.usable_prompts(inputs.texts(model), to_fill=False)
        inputs.write_texts("text", one_for_each(prompts, generated))
