"""Opens the model or tokenizer at a path that a user gave."""

from uer.config import Settings
from uer.data import storage
from uer.data.schema import Schema
from uer.training.model_file import ModelFile


def open_model(path: str, settings: Settings | None = None) -> ModelFile:
    return ModelFile.open(path)


def open_schema(path: str) -> Schema:
    """The tokenizers of a dataset or a model."""
    return Schema.from_state(storage.load(path, "dataset", "model", "checkpoint"))
