"""`uer embed`: a vector for each text."""

from pathlib import Path
from typing import Any

from uer.commands.applying import InputOptions, as_function, prepare
from uer.commands.flags import Sections, headed
from uer.errors import UerError
from uer.inference.model import Model
from uer.inference.options import (
    EmbedOptions,
    LoadOptions,
)
from uer.inference.outputs import one_for_each, write_matrix

POSITIONAL = "text"
embed = as_function(Model.embed)


def sections() -> Sections:
    return headed(LoadOptions, InputOptions, EmbedOptions)


def main(**typed: Any) -> None:
    if "prediction_path" not in typed:
        raise UerError("Name the .npy file to write with --prediction_path.")
    model, inputs, options = prepare(typed, EmbedOptions, writes_matrix=True)
    width, path = model.embedding_size(options), Path(str(inputs.prediction_path))
    vectors = one_for_each(inputs.texts(model), lambda each: model.stream_embed(each, options))
    count = write_matrix(vectors, width, path)
    print(f"{path}: {count:,} x {width}")
