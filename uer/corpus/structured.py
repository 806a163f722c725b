"""Records whose fields have names: JSON, Parquet and WikiExtractor's articles."""

import contextlib
import functools
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from uer.corpus import tables
from uer.corpus.opened import OpenFile
from uer.corpus.tables import Fields
from uer.errors import UerError
from uer.text.files import MAX_LINE_CHARACTERS, UNDECODABLE

Record = dict[str, str | list[str]]
Path = tuple[str, ...]
DEEPEST_FIELD = 4
BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def json_records(file: OpenFile, fields: Fields) -> Iterator[Record]:
    spans_lines = re.match(r"\s*(\[|\{\s*$)", file.first_line())
    return _records(file, fields, _json_values(file) if spans_lines else _json_lines(file))


def _json_lines(file: OpenFile) -> Iterator[Any]:
    for line in filter(str.strip, file.lines()):
        try:
            yield json.loads(line)
        except (ValueError, RecursionError) as error:
            file.reject(_unusable(error))


def _json_values(file: OpenFile) -> Iterator[Any]:
    """The items of an array, or objects that span lines. Only one is in memory at a time."""
    decoder, blocks = json.JSONDecoder(), file.blocks()
    text, at, counted, in_array, file.line = "", 0, 0, False, 1
    while True:
        at = BETWEEN_VALUES.match(text, at).end()  # type: ignore[union-attr]
        file.line, counted = file.line + text.count("\n", counted, at), at
        if text.startswith("]" if in_array else "[", at):
            at, in_array = at + 1, not in_array
            continue
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            if len(text) - at > MAX_LINE_CHARACTERS:
                limit = f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                raise file.error(f"the record that starts here is broken, or {limit}") from None
            if block := next(blocks, ""):
                text, at, counted = text[at:] + block, 0, 0
                continue
            if at == len(text) and not in_array:
                return
            problem = _unusable(error) if at < len(text) else "the JSON array is cut short"
            raise file.error(problem) from None
        if text.find(UNDECODABLE, counted, at) >= 0:
            raise file.error(file.wrong_encoding)
        yield value


def _unusable(error: Exception) -> str:
    cause = "nested too deeply" if isinstance(error, RecursionError) else error
    return f"not a usable JSON record ({getattr(error, 'msg', cause)})"


def parquet_records(file: OpenFile, fields: Fields) -> Iterator[Record]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UerError(f"Reading {file.name} needs pyarrow: pip install pyarrow.") from None

    def blank(columns: Iterable[Any]) -> dict[str, Any]:
        return {c.name: blank(c.type) if pyarrow.types.is_struct(c.type) else None for c in columns}

    if not file.binary.peek(4).startswith(b"PAR1"):
        file.refuse_other_formats()
    try:
        parquet = pyarrow.parquet.ParquetFile(file.binary, buffer_size=2**20)
        shape = _paths(blank(parquet.schema_arrow))
        try:
            chosen = _chosen(shape, fields)
        except ValueError as error:
            raise UerError(f"{file.name}: {error}.") from None
        metadata = (parquet.schema_arrow.metadata or {}).get(b"huggingface", b"{}")
        file.class_names = {name: _class_names(metadata, path) for name, path in chosen.items()}
        _note(file, shape, chosen)
        batches = parquet.iter_batches(256, columns=[*{path[0] for path in chosen.values()}])
        records = (record for batch in batches for record in batch.to_pylist())
        for file.line, record in enumerate(records, 1):
            try:
                yield _cells(record, chosen)
            except ValueError as error:
                file.reject(str(error))
    except pyarrow.ArrowException as error:
        raise OSError(error) from None


def _class_names(metadata: bytes, path: Path) -> list[str]:
    """As the `datasets` library stores them, for a column of classes or of lists of them."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        feature = functools.reduce(dict.__getitem__, path, json.loads(metadata)["info"]["features"])
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return [*map(str, feature["names"])]
    return []


def wiki_records(file: OpenFile, fields: Fields) -> Iterator[Record]:
    def articles() -> Iterator[dict[str, str]]:
        for is_tag, lines in itertools.groupby(
            file.lines(), lambda line: line.startswith(("<doc ", "<doc>", "</doc>"))
        ):
            if not is_tag and (text := "".join(lines)).strip():
                yield {"text": text}

    return _records(file, fields, articles())


def _records(file: OpenFile, fields: Fields, values: Iterator[Any]) -> Iterator[Record]:
    # Records nearly always have the same keys, so the fields are looked for once.
    choose = functools.lru_cache(16)(lambda shape: _chosen(shape, fields))
    depth = 1 + max(name.count(".") for field in fields.values() for name in field.names)
    chosen: dict[str, Path] = {}
    for record in values:
        try:
            if not isinstance(record, dict):
                raise ValueError('each record must be a JSON object, such as {"text": "..."}')
            try:
                chosen = choose(_paths(record, depth))
            except ValueError:
                # Where every row gets a result, one that lacks the others' field is an empty one.
                if not chosen or not file.keeps_every_row:
                    _chosen(_paths(record), fields)  # Its message lists nested fields too.
                    raise
            if not file.columns or len(chosen) > len(file.columns):
                _note(file, _paths(record, max(depth, 2)), chosen)
            yield _cells(record, chosen)
        except UnicodeError as error:
            file.reject(_unusable(error))
        except ValueError as error:
            file.reject(str(error))


def _paths(record: dict[str, Any], depth: int = DEEPEST_FIELD) -> tuple[Path, ...]:
    if depth == 1:
        return tuple(zip(record))
    return tuple(
        (key, *rest)
        for key, value in record.items()
        for rest in (_paths(value, depth - 1) if isinstance(value, dict) and value else [()])
    )


def _chosen(shape: tuple[Path, ...], fields: Fields) -> dict[str, Path]:
    names = [*map(".".join, shape)]
    columns = tables.named_columns(names, fields)
    for field in tables.missing(columns, fields):
        raise ValueError(f"no field {field.names[0]!r} among {names[:20]}{field.hint}")
    return {name: shape[at] for name, at in columns.items()}


def _note(file: OpenFile, shape: tuple[Path, ...], chosen: dict[str, Path]) -> None:
    paths = [*dict.fromkeys([*shape, *chosen.values()])]
    columns = {name: paths.index(path) for name, path in chosen.items()}
    tables.note_columns(file, [*map(".".join, paths)], columns)


def _cells(record: dict[str, Any], chosen: dict[str, Path]) -> Record:
    cells: Record = {}
    for name, path in chosen.items():
        value: Any = record
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        is_list = isinstance(value, list)
        cells[name] = [_text(item, path) for item in value] if is_list else _text(value, path)
    return cells


def _text(value: Any, path: Path) -> str:
    if isinstance(value, str):
        value.encode()  # JSON can spell half a surrogate pair, which is not text.
        return value
    if isinstance(value, dict | list | bytes):
        name = ".".join(path)
        raise ValueError(f"the field {name!r} is not text, a number or a list of those")
    # A table library writes a missing value as NaN, and whole labels beside one as floats.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
