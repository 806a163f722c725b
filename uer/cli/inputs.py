"""What the verbs that apply a model share: the model, its texts, and where results go."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uer.corpus.files import Corpus
from uer.corpus.readers import LabelledOptions
from uer.corpus.sources import SourceOptions
from uer.errors import UerError
from uer.inference.inputs import read_inputs
from uer.inference.model import LoadOptions, Model, load
from uer.inference.outputs import write_lines
from uer.settings import Settings, option, values_of


@dataclass
class InputOptions:
    """Input and output"""

    text: list[str] = option([], "the texts; they may also follow the command without this flag")
    test_path: str | None = option(
        None, "or a text on each line, or a table with a header; by default standard input"
    )
    text_field: str | None = option(None, "the column that holds the text")
    text_b_field: str | None = option(None, "the column that holds a pair's second text")
    encoding: str = option("utf-8", "the encoding of --test_path")
    prediction_path: str | None = option(None, "the file to write; by default standard output")

    def __post_init__(self) -> None:
        if self.text and self.test_path:
            raise UerError("Give texts or --test_path, not both.")
        if not (self.text or self.test_path) and sys.stdin.isatty():
            raise UerError("Give the input with --text or --test_path.")
        if self.test_path and not Path(self.test_path).exists():
            raise UerError(f"--test_path {self.test_path}: no such file. Check the path.")

    def texts(self, model: Model) -> Iterable[Any]:
        if self.text:
            return self.text
        source = SourceOptions([self.test_path or "/dev/stdin"], encoding=self.encoding)
        corpus = Corpus(source, can_skip=False)
        return read_inputs(
            corpus,
            LabelledOptions(self.text_field, self.text_b_field),
            model.settings.get("columns", {}),
        )

    def write(self, lines: Iterable[str]) -> None:
        if self.prediction_path:
            write_lines(lines, Path(self.prediction_path))
        else:
            sys.stdout.writelines(f"{line}\n" for line in lines)


def model_of(settings: Settings) -> Model:
    return load(**values_of(settings.take(LoadOptions)))


def take(typed: dict[str, Any], options: type[Any]) -> tuple[Model, InputOptions, Any]:
    settings = Settings(typed)
    inputs, own = settings.take(InputOptions), settings.take(options)
    read = (inputs.test_path, settings.take(LoadOptions).load_model_path)
    if inputs.prediction_path and Path(inputs.prediction_path).resolve() in [
        Path(p).resolve() for p in read if p
    ]:
        raise UerError("--prediction_path would replace the input or the model. Choose another.")
    return model_of(settings), inputs, own
