"""What the verbs that apply a model share: the model, its texts, and where results go."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from uer import storage
from uer.commands.flags import headed, require_outputs_apart
from uer.corpus.archives import form_of
from uer.corpus.files import Corpus
from uer.corpus.sources import Format, SourceOptions
from uer.errors import UerError
from uer.inference.inputs import input_fields, read_inputs
from uer.inference.model import Model, load
from uer.inference.options import LoadOptions
from uer.inference.outputs import TABLES, require_format, table_lines, write_lines
from uer.logs.terminal import printable
from uer.settings import Settings, names_of, option, values_of

T = TypeVar("T")


@dataclass
class InputOptions:
    """Input and output"""

    text: list[str] = option([], "the texts; they may also follow the command without this flag")
    test_path: str | None = option(
        None,
        "or a text on each line, or a table with a header; by default standard input",
        names="file",
    )
    text_field: str | None = option(None, "the column that holds the text")
    text_b_field: str | None = option(None, "the column that holds a pair's second text")
    corpus_format: Format = option("auto", "the format of the input; auto goes by its extension")
    encoding: str = option("utf-8", "the encoding of --test_path")
    prediction_path: str | None = option(
        None, "the file to write; by default standard output", names="output"
    )
    overwrite: bool = option(False, "replace a file there that is not an earlier output")

    def __post_init__(self) -> None:
        if self.text and self.test_path:
            raise UerError("Give texts or --test_path, not both.")
        if not (self.text or self.test_path) and sys.stdin.isatty():
            raise UerError("Give the input with --text or --test_path.")
        if self.test_path and not Path(self.test_path).exists():
            raise UerError(f"--test_path {self.test_path}: no such file. Check the path.")

    def require_writable(self, path: Path) -> None:
        if self.test_path and storage.covers(self.test_path, path):
            raise UerError(f"--prediction_path {path} lies within --test_path. Choose another.")
        if not (self.text or self.test_path):
            storage.require_apart(path, "prediction_path", {"test_path": ["/dev/stdin"]})
        storage.require_replaceable(path, "prediction_path", self.overwrite)

    def texts(
        self, model: Model, columns: Sequence[str] = (), words: bool = False
    ) -> Iterable[Any]:
        """`columns` are those that a head predicts from. With `words`, a list stays a list."""
        if self.text:
            return self.text
        source = SourceOptions([self.test_path or "/dev/stdin"], self.corpus_format, self.encoding)
        # A head reads what it was trained on. Otherwise a named column is read alone.
        trained_on = model.settings.get("found_columns", {})
        pairs = bool(columns) and model.settings.get("has_pairs", False)
        had_one_text = "text" in trained_on and "text_b" not in trained_on
        may_pair = pairs or not (had_one_text if columns else self.text_field)
        fields = input_fields(columns or ("text", "text_b"), vars(self), model.settings, words)
        if not (may_pair or self.text_b_field):
            fields.pop("text_b", None)
        return read_inputs(Corpus(source, keeps_every_row=True), fields, pairs)

    @property
    def _suffix(self) -> str:
        return form_of(self.prediction_path or "")[0]

    def write_rows(self, rows: Iterable[dict[str, Any]]) -> None:
        self._write(table_lines(rows, self._suffix))

    def write_texts(self, column: str, texts: Iterable[str | None]) -> None:
        """A line for each, unless the path asks for a table."""
        if self._suffix in TABLES:
            self.write_rows({column: text} for text in texts)
        else:
            self._write(printable(text or "") for text in texts)

    def _write(self, lines: Iterable[str]) -> None:
        if self.prediction_path:
            write_lines(lines, Path(self.prediction_path))
        else:
            sys.stdout.writelines(f"{line}\n" for line in lines)


def load_by(typed: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
    """The model that these flags name, and the flags that are left for its method."""
    loading = names_of([LoadOptions])
    settings = Settings({name: typed[name] for name in loading & typed.keys()})
    return load(**values_of(settings.take(LoadOptions))), {
        k: v for k, v in typed.items() if k not in loading
    }


def as_function(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method of Model, as a function whose first argument is the model's path."""

    def function(load_model_path: Any, *args: Any, **typed: Any) -> Any:
        model, others = load_by(typed | {"load_model_path": load_model_path})
        return method(model, *args, **others)

    function.__name__, function.__doc__ = method.__name__, method.__doc__
    return function


def prepare(
    typed: dict[str, Any], options: type[T], writes_matrix: bool = False
) -> tuple[Model, InputOptions, T]:
    """For a command: every flag is judged before the model is loaded."""
    settings = Settings(typed)
    inputs, own = settings.take(InputOptions), settings.take(options)
    if inputs.prediction_path:
        require_outputs_apart(settings, headed(LoadOptions, InputOptions))
        inputs.require_writable(Path(inputs.prediction_path))
        require_format(inputs.prediction_path, writes_matrix)
    return load_by(typed)[0], inputs, own
