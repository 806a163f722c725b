"""`uer predict`: a row of results for each row of input."""

from typing import Any

from uer.commands.applying import InputOptions, as_function, prepare
from uer.commands.flags import Sections, headed
from uer.inference.model import Model
from uer.inference.options import (
    LoadOptions,
    PredictOptions,
)
from uer.inference.outputs import one_for_each

POSITIONAL = "text"
predict = as_function(Model.predict)


def sections() -> Sections:
    return headed(LoadOptions, InputOptions, PredictOptions)


def main(**typed: Any) -> None:
    model, inputs, options = prepare(typed, PredictOptions)
    loss = model.predicting_loss
    texts = inputs.texts(model, loss.input_columns, words=loss.head_form == "tagger")
    inputs.write_rows(one_for_each(texts, lambda each: model.stream_predict(each, options)))
