"""`uer evaluate`: one line of metrics for a whole dataset or corpus."""

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

from uer.commands.applying import load_by
from uer.commands.flags import Sections, component_sections, headed
from uer.commands.preprocess import corpus_job
from uer.corpus.sources import SourceOptions
from uer.data.dataset import Dataset
from uer.data.loader import TextOptions
from uer.data.windows import LengthOptions
from uer.errors import UerError
from uer.inference.model import Model
from uer.inference.options import EvaluationOptions, LoadOptions
from uer.inference.scoring import SCORING_OPTIONS, scoring_settings
from uer.logs.metrics import as_json
from uer.registry import READERS
from uer.settings import Origin, Settings, names_of


def sections() -> Sections:
    scoring = [*headed(LoadOptions, EvaluationOptions, LengthOptions), ("Texts", TextOptions)]
    return scoring + headed(SourceOptions) + component_sections(READERS)


def evaluate(
    load_model_path: str | os.PathLike[str] | None = None,
    dataset_path: str | os.PathLike[str] | None = None,
    **typed: Any,
) -> dict[str, Any]:
    """One line of metrics. Keywords are the flags of `uer evaluate`."""
    typed |= {"load_model_path": load_model_path, "dataset_path": dataset_path}
    settings = Settings({name: value for name, value in typed.items() if value is not None})
    settings.reject_unknown(names_of(options for _, options in sections()))
    has_corpus = settings.take(SourceOptions).corpus_path
    if has_corpus and dataset_path:
        raise UerError("Give --corpus_path or --dataset_path, not both.")
    path, names = settings.take(EvaluationOptions).dataset_path, names_of(SCORING_OPTIONS)
    model, others = load_by(settings.given)
    scoring = {name: others[name] for name in others.keys() & names - {"dataset_path"}}
    if has_corpus:
        return model.evaluate(_dataset_of(Settings(others), model, scoring), **scoring)
    Settings(others).reject_unused(names, "a finished dataset")
    return model.evaluate(path, **scoring)


def main(**typed: Any) -> None:
    print(as_json(evaluate(**typed)))


def _dataset_of(settings: Settings, model: Model, scoring: dict[str, Any]) -> Dataset:
    """The corpus in the model's ids, read from the columns that its training set had."""
    objective = model.architecture(scoring_settings(model.file, {}, scoring)).objective
    settings = settings.with_layer(Origin.SOURCE_MODEL, model.settings.get("columns", {}))
    job, schema = corpus_job(settings, objective.layout, model.schema)
    settings.reject_unused(job.used_flags | scoring.keys(), f"the {job.layout} layout")
    with tempfile.TemporaryDirectory() as folder:
        dataset = job.build(schema, Path(folder, "dataset.pt"), quiet=False)
    for what, count in dataset.summary["left_out"].items():
        warnings.warn(f"{dataset.name}: left out {count:,} {what}", stacklevel=3)
    return dataset
