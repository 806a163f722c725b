from typing import Any

from uer import catalogue
from uer.cli.inputs import model_of
from uer.inference.model import EvaluationOptions, LoadOptions
from uer.settings import Settings, values_of
from uer.training.reporting import as_json


def sections() -> catalogue.Sections:
    return catalogue.sections(LoadOptions, EvaluationOptions)


def run(**typed: Any) -> None:
    settings = Settings(typed)
    print(as_json(model_of(settings).evaluate(**values_of(settings.take(EvaluationOptions)))))
