"""Writes results as they come: rows of a table, or rows of a .npy matrix."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uer.storage import writing_output

# What a spreadsheet would run as a formula. A signed number is harmless.
FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*(e[+-]?\d+)?$)")


def table_lines(rows: Iterable[dict[str, Any]], suffix: str) -> Iterator[str]:
    """JSON Lines or CSV if the suffix says so, and else TSV. Tables start with a header."""
    for number, row in enumerate(rows):
        if suffix in (".jsonl", ".json"):
            yield json.dumps(row, ensure_ascii=False)
            continue
        for values in (row.keys(), row.values()) if number == 0 else (row.values(),):
            cells = [_cell(value) for value in values]
            yield _csv_line(cells) if suffix == ".csv" else "\t".join(map(one_line, cells))


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    return f"{value:.6g}" if isinstance(value, float) else value


def one_line(text: str) -> str:
    return text.translate({ord("\n"): "\\n", ord("\r"): "\\r", ord("\t"): "\\t"})


def _csv_line(cells: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(f"'{cell}" if FORMULA.match(cell) else cell for cell in cells)
    return line.getvalue().removesuffix("\r\n")


def write_lines(lines: Iterable[str], path: Path) -> None:
    with writing_output(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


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
