"""`uer predict`: a row of results for each row of input."""

from pathlib import Path
from typing import Any

from uer.commands.applying import InputOptions, as_function, prepare
from uer.commands.flags import Sections, headed
from uer.inference.model import Model
from uer.inference.options import (
    LoadOptions,
    PredictOptions,
)
from uer.inference.outputs import table_lines

POSITIONAL = "text"
predict = as_function(Model.predict)


def sections() -> Sections:
    return headed(LoadOptions, InputOptions, PredictOptions)


def main(**typed: Any) -> None:
    model, inputs, options = prepare(typed, PredictOptions)
    rows = model.stream_predict(inputs.texts(model, model.predicting_loss.input_columns), options)
    inputs.write(table_lines(rows, Path(inputs.prediction_path or "").suffix.lower()))
