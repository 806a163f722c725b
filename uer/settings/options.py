"""Options are dataclass fields. Flags, JSON keys and Python keywords share this validator."""

import dataclasses
import functools
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Iterable
from typing import Any, Literal

from uer.errors import UerError, suggestion

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    training_only: bool = False,
    names: Literal["file", "output", "column"] | None = None,
) -> Any:
    """A dataclass field that becomes a flag, a config key and a line of `--help`.

    Held-out examples are built with the default of a `training_only` option, so that runs compare.
    `names` marks an option whose value is a file to read, a file to write, or a table's column.
    """
    metadata = {
        "help": help,
        "minimum": minimum,
        "maximum": maximum,
        "training_only": training_only,
        "names": names,
    }
    if isinstance(default, list):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass
class NoOptions:
    """For a component that has nothing to set."""


@dataclasses.dataclass(frozen=True)
class Flag:
    """What one field of an options class accepts."""

    name: str
    kind: type
    is_list: bool
    optional: bool
    choices: tuple[Any, ...]
    default: Any
    help: str = ""
    minimum: float | None = None
    maximum: float | None = None
    training_only: bool = False
    names: str | None = None

    def parse(self, value: Any) -> Any:
        if value is None and self.optional:
            return None
        values = list(value) if isinstance(value, list | tuple) else [value]
        if self.is_list:
            return [self._parse_one(item) for item in values]
        if len(values) != 1:
            raise UerError(f"--{self.name} takes one value, not {len(values)}.")
        return self._parse_one(values[0])

    def _parse_one(self, given: Any) -> Any:
        try:
            value = _convert(given, self.kind)
        except (KeyError, OverflowError, TypeError, ValueError):
            raise UerError(
                f"--{self.name} must be {NOUNS[self.kind]}, not {reprlib.repr(given)}."
            ) from None
        if self.choices and value not in self.choices:
            choices = [str(choice) for choice in self.choices]
            raise UerError(
                f"--{self.name} must be one of {', '.join(choices)}, not {given!r}."
                + suggestion(str(value), choices)
            )
        if self.minimum is not None and value < self.minimum:
            raise UerError(f"--{self.name} must be at least {self.minimum}, not {given}.")
        if self.maximum is not None and value > self.maximum:
            raise UerError(f"--{self.name} must be at most {self.maximum:,}, not {given}.")
        return value


def _convert(value: Any, kind: type) -> Any:
    if kind is bool:
        return TRUTH[str(value).lower()]
    if kind is str:
        return os.fsdecode(value)
    if isinstance(value, bool):
        raise TypeError(value)
    number = float(value)
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError(value)
    # A float cannot hold every large integer, such as a 64-bit seed.
    exact = isinstance(value, numbers.Integral) or str(value).isdigit()
    return kind(value if exact else number)


@functools.cache
def flags_of(options: type) -> tuple[Flag, ...]:
    if not dataclasses.is_dataclass(options) or (
        set(vars(options).get("__annotations__", ())) - set(options.__dataclass_fields__)
    ):
        raise UerError(f"The options class {options.__name__} needs the @dataclass decorator.")
    hints = typing.get_type_hints(options)
    return tuple(_flag(field, hints[field.name]) for field in dataclasses.fields(options))


def _flag(field: dataclasses.Field[Any], hint: Any) -> Flag:
    optional = typing.get_origin(hint) in (typing.Union, types.UnionType)
    if optional:
        hint = next(member for member in typing.get_args(hint) if member is not type(None))
    is_list = typing.get_origin(hint) is list
    if is_list:
        (hint,) = typing.get_args(hint)
    choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
    kind = type(choices[0]) if choices else hint
    factory = field.default_factory
    default = field.default if factory is dataclasses.MISSING else factory()
    if kind not in NOUNS or default is dataclasses.MISSING:
        raise UerError(
            f"The option {field.name} needs a default, and a type of bool, int, float, str, "
            "a Literal, or a list of one of these."
        )
    return Flag(field.name, kind, is_list, optional, choices, default, **field.metadata)


def for_held_out(options: Any) -> Any:
    """The options with each `training_only` one at its default."""
    # Base classes count too, since a subclass may declare an option again to change its default.
    kinds = [kind for kind in type(options).__mro__ if dataclasses.is_dataclass(kind)]
    fixed = {flag.name for kind in kinds for flag in flags_of(kind) if flag.training_only}
    defaults = {flag.name: flag.default for flag in flags_of(kinds[0]) if flag.name in fixed}
    return dataclasses.replace(options, **defaults)


def values_of(*options: Any) -> dict[str, Any]:
    """The flat JSON values of some options objects."""
    return {name: value for each in options for name, value in dataclasses.asdict(each).items()}


def names_of(classes: Iterable[type]) -> set[str]:
    return {flag.name for options in classes for flag in flags_of(options)}


def given_names(options: Any, what: Literal["file", "column"]) -> dict[str, Any]:
    """The values of those options that name a file, or a column, and are set."""
    marked = (flag.name for flag in flags_of(options.__class__) if flag.names == what)
    return {name: getattr(options, name) for name in marked if getattr(options, name)}
