"""Finds named columns in a table's header."""

from collections.abc import Mapping
from dataclasses import dataclass

from uer.errors import UerError


@dataclass(frozen=True)
class Field:
    """A column that a reader wants, by any of its usual names, or by the one the user `typed`."""

    usual: tuple[str, ...]
    optional: bool = False
    flag: str | None = None
    typed: str | None = None
    verbatim: bool = False
    """Whether its cells keep the whitespace around their text."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.typed,) if self.typed else self.usual

    @property
    def hint(self) -> str:
        return f"; name it with --{self.flag}" if self.flag else ""


def column_name(cell: str) -> str:
    return cell.strip().strip('"').lower().replace(" ", "_")


def match_header(
    cells: list[str], fields: Mapping[str, Field], where: str, needed: bool
) -> dict[str, int] | None:
    """Each field's column, or None if this row is data and not a header."""
    header = [*map(column_name, cells)]
    columns: dict[str, int] = {}
    for name, field in fields.items():
        found = next((each for each in map(column_name, field.names) if each in header), None)
        if found is not None and header.count(found) > 1:
            raise UerError(f"{where}: two columns are named {found!r}. Rename one.")
        if found is not None:
            columns[name] = header.index(found)
    needed = needed or any(field.typed for field in fields.values())
    required = [name for name, field in fields.items() if field.typed or not field.optional]
    if not columns and not needed and len(cells) <= len(fields) and len(fields) > 1:
        return None
    for name in required:
        if name not in columns:
            field = fields[name]
            raise UerError(
                f"{where}: found {len(cells)} columns, but no header named {field.names[0]!r} "
                f"among {[cell[:30] for cell in cells[:10]]}{field.hint}."
            )
    return columns
