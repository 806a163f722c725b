from pathlib import Path
from typing import Any

from uer import catalogue
from uer.cli.inputs import InputOptions, take
from uer.inference.model import LoadOptions
from uer.inference.outputs import table_lines
from uer.inference.prediction import PredictOptions

POSITIONAL = "text"


def sections() -> catalogue.Sections:
    return catalogue.sections(LoadOptions, InputOptions, PredictOptions)


def run(**typed: Any) -> None:
    model, inputs, options = take(typed, PredictOptions)
    rows = model.stream_predict(inputs.texts(model), options)
    inputs.write(table_lines(rows, Path(inputs.prediction_path or "").suffix.lower()))
