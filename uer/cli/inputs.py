"""What the verbs that apply a model share: the model, its texts, and where results go."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uer.config import Settings, option, values_of
from uer.data.storage import nearest_folder, replacing
from uer.errors import UerError
from uer.model import LoadOptions, Model, load
from uer.text.files import read_lines


@dataclass
class InputOptions:
    """Input and output"""

    text: list[str] = option([], "the texts; they may also follow the command without this flag")
    test_path: str | None = option(
        None, "or a file with one on each line; by default standard input"
    )
    prediction_path: str | None = option(None, "the file to write; by default standard output")

    def texts(self) -> Iterable[str]:
        if self.text and self.test_path:
            raise UerError("Give texts or --test_path, not both.")
        if not (self.text or self.test_path) and sys.stdin.isatty():
            raise UerError("Give the input with --text or --test_path.")
        return self.text or read_lines(self.test_path or "/dev/stdin")

    def write(self, results: Iterable[str]) -> None:
        if not self.prediction_path:
            for result in results:
                print(result)
            return
        path = Path(self.prediction_path)
        if self.test_path and path.resolve() == Path(self.test_path).resolve():
            raise UerError("--prediction_path would replace --test_path. Choose another.")
        nearest_folder(path)
        with replacing(path) as file:
            file.writelines(f"{result}\n".encode() for result in results)


def model_of(settings: Settings) -> Model:
    return load(**values_of(settings.take(LoadOptions)))


def take(typed: dict[str, Any], options: type[Any]) -> tuple[Model, InputOptions, Any]:
    settings = Settings(typed)
    inputs, own = settings.take(InputOptions), settings.take(options)
    return model_of(settings), inputs, own
