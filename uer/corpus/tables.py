"""Finds the columns that a reader wants among those that a file has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from uer.corpus.opened import OpenFile


@dataclass(frozen=True)
class Field:
    """A column that a reader wants, by any of its usual names, or by the one the user `typed`."""

    usual: tuple[str, ...]
    optional: bool = False
    flag: str | None = None
    typed: str | None = None
    verbatim: bool = False
    """Whether its cells keep the whitespace around their text."""
    listed: bool = False
    """Whether a cell that is a list stays one. Otherwise its items become lines."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.typed,) if self.typed else self.usual

    @property
    def number(self) -> int | None:
        """The column's place, counted from 1, if that is what was typed."""
        return int(self.typed) if self.typed and self.typed.isdecimal() else None

    @property
    def is_required(self) -> bool:
        return bool(self.typed) or not self.optional

    @property
    def hint(self) -> str:
        return f"; name it with --{self.flag}" if self.flag else ""


Fields = Mapping[str, Field]


def column_name(cell: str) -> str:
    return cell.strip().strip('"').lower().replace(" ", "_")


def named_columns(names: Sequence[str], fields: Fields) -> dict[str, int]:
    """The place of each field that is among these names. A typed name is no other field's."""
    header = [*map(column_name, names)]
    typed = {column_name(field.typed) for field in fields.values() if field.typed}
    columns = {}
    for name, field in fields.items():
        wanted = (n for n in map(column_name, field.names) if field.typed or n not in typed)
        if found := next((each for each in wanted if each in header), None):
            columns[name] = header.index(found)
    return columns


def missing(columns: Mapping[str, int], fields: Fields) -> list[Field]:
    return [field for name, field in fields.items() if field.is_required and name not in columns]


def numbered_columns(fields: Fields, width: int, file: OpenFile) -> dict[str, int]:
    numbers = {name: field.number for name, field in fields.items() if field.number is not None}
    for name, number in numbers.items():
        if not 1 <= number <= width:
            raise file.error(f"--{fields[name].flag} {number} is not a column from 1 to {width}")
    return {name: number - 1 for name, number in numbers.items()}


def note_columns(file: OpenFile, names: Sequence[str], columns: Mapping[str, int]) -> None:
    """For the summary: which columns were read, and which were not."""
    names = [name.strip() for name in names]
    file.columns = {name: names[at] for name, at in columns.items()}
    file.columns_left = [n for at, n in enumerate(names) if n and at not in columns.values()]


def numbered_names(width: int) -> list[str]:
    return [f"column {number}" for number in range(1, width + 1)]
