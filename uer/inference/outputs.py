"""Gives each input row its result, and writes results as they come."""

import collections
import csv
import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uer.corpus.archives import form_of, through_compression
from uer.errors import UerError
from uer.logs.terminal import printable
from uer.storage import writing_output

# What a spreadsheet would run as a formula. A signed number is harmless.
FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*(e[+-]?\d+)?$)")
TABLES = (".tsv", ".csv", ".jsonl", ".ndjson", ".json")
# Suffixes that promise a format. Any other, such as .out or .en, gets the command's usual one.
FORMATS = {
    *TABLES, ".txt", ".npy", ".npz", ".parquet", ".pq", ".arrow", ".feather", ".orc", ".avro",
    ".xlsx", ".xls", ".ods", ".docx", ".pdf", ".xml", ".html", ".yaml", ".yml", ".conll", ".conllu",
    ".pt", ".pth", ".safetensors", ".pkl", ".pickle", ".h5", ".hdf5", ".mat", ".db", ".sqlite",
    ".zip", ".tar", ".7z", ".rar", ".lz4", ".br",
}  # fmt: skip


def one_for_each(
    rows: Iterable[Any], compute: Callable[[Iterator[Any]], Iterable[Any]], stand_in: Any = "."
) -> Iterator[Any]:
    """`compute`'s result for each row, and an empty one for each row that lacks a text.

    It gets `stand_in` in place of such a row, which shows what form the empty result has.
    """
    are_empty: collections.deque[bool] = collections.deque()

    def filled() -> Iterator[Any]:
        for row in rows:
            is_pair = isinstance(row, tuple)
            are_empty.append(any(map(_is_empty, row)) if is_pair else _is_empty(row))
            if are_empty[-1]:
                row = (".",) * len(row) if is_pair else stand_in
            yield row

    count = 0
    for result in compute(filled()):
        count += are_empty[0]
        yield _emptied(result) if are_empty.popleft() else result
    if count:
        warnings.warn(f"Rows without text got an empty result: {count:,}.", stacklevel=2)


def _is_empty(text: Any) -> bool:
    if isinstance(text, str):
        return not text.strip()
    is_nan = isinstance(text, float) and np.isnan(text)  # A table library's missing text.
    return text is None or is_nan or (isinstance(text, list) and not text)


def _emptied(result: Any) -> Any:
    if isinstance(result, dict):
        return {name: _emptied(value) for name, value in result.items()}
    if isinstance(result, np.ndarray):
        return np.zeros_like(result)
    return [] if isinstance(result, list) else None


def require_format(path: str, is_matrix: bool) -> None:
    suffix, compression = form_of(path)
    written = (".npy",) if is_matrix else (*TABLES, ".txt")
    if (suffix in FORMATS and suffix not in written) or (compression and is_matrix):
        raise UerError(
            f"--prediction_path {path}: this command does not write that format. End the name in "
            f"{' or '.join(written)}."
        )


def table_lines(rows: Iterable[dict[str, Any]], suffix: str) -> Iterator[str]:
    """JSON or CSV if the suffix says so, and else TSV. Tables start with a header."""
    objects = (json.dumps(row, ensure_ascii=False) for row in rows)
    if suffix == ".json":
        yield "["
        yield from ("," * (number > 0) + each for number, each in enumerate(objects))
        yield "]"
    elif suffix in (".jsonl", ".ndjson"):
        yield from objects
    else:
        for number, row in enumerate(rows):
            for values in (row.keys(), row.values()) if number == 0 else (row.values(),):
                cells = [f"'{cell}" if FORMULA.match(cell) else cell for cell in map(_cell, values)]
                yield _csv_line(cells) if suffix == ".csv" else _tsv_line(cells)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    if isinstance(value, float):
        return str(np.float32(value))  # The fewest digits that give the model's number back.
    return "" if value is None else str(value)


def _tsv_line(cells: list[str]) -> str:
    """Quoted only where a table reader would take a cell for the start of more, or skip a row."""
    quoted = ('"' + c.replace('"', '""') + '"' if c[:1] == '"' else c for c in cells)
    return "\t".join(map(printable, quoted)) or '""'


def _csv_line(cells: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def write_lines(lines: Iterable[str], path: Path) -> None:
    with writing_output(path) as file:
        packed = through_compression(path.name, file, "wb")
        try:
            packed.writelines(f"{line}\n".encode() for line in lines)
        finally:
            if packed is not file:
                packed.close()


def write_matrix(rows: Iterable[np.ndarray], width: int, path: Path) -> int:
    """Returns the number of rows. NumPy's header leaves room for that number to grow."""
    header, count = {"descr": "<f4", "fortran_order": False}, 0
    with writing_output(path) as file:
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, width)})
        for row in rows:
            file.write(row.astype("<f4").tobytes())
            count += 1
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, width)})
    return count
