"""`uer evaluate`: one line of metrics for a whole dataset."""

from typing import Any

from uer.commands.applying import as_function, load_by
from uer.commands.flags import Sections, headed
from uer.inference.model import Model
from uer.inference.options import (
    EvaluationOptions,
    LoadOptions,
)
from uer.logs.metrics import as_json
from uer.settings import Settings, values_of

evaluate = as_function(Model.evaluate)


def sections() -> Sections:
    return headed(LoadOptions, EvaluationOptions)


def main(**typed: Any) -> None:
    model, others = load_by(typed)
    print(as_json(model.evaluate(**values_of(Settings(others).take(EvaluationOptions)))))
