from pathlib import Path
from typing import Any

from uer import catalogue
from uer.cli.inputs import InputOptions, take
from uer.errors import UerError
from uer.inference.model import LoadOptions
from uer.inference.outputs import write_matrix
from uer.inference.prediction import EmbedOptions

POSITIONAL = "text"


def sections() -> catalogue.Sections:
    return catalogue.sections(LoadOptions, InputOptions, EmbedOptions)


def run(**typed: Any) -> None:
    if "prediction_path" not in typed:
        raise UerError("Name the .npy file to write with --prediction_path.")
    model, inputs, options = take(typed, EmbedOptions)
    width, path = model.encoder.hidden_size, Path(str(inputs.prediction_path))
    count = write_matrix(model.stream_embed(inputs.texts(model), options), width, path)
    print(f"{path}: {count:,} x {width}")
