"""Settings as layers that never change, so that each value can say where it came from."""

import copy
import enum
import types
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self, TypeVar

from uer.errors import UerError, suggestion
from uer.settings.options import flags_of, names_of

T = TypeVar("T")


class Origin(enum.StrEnum):
    """The layers, in order: each beats all that follow it."""

    REQUIRED = "required"
    """What the input leaves no choice about, such as the length of examples that cannot be cut."""
    TYPED = "typed"
    STAGE = "stage"
    CONFIG = "config file"
    RESUMED = "resumed run"
    COMMAND = "command's default"
    """Where a command has defaults of its own, as `finetune` does."""
    FOREIGN_CONFIG = "implied by the config"
    """What another tool's config suggests and does not settle, such as its usual target."""
    DATASET = "dataset"
    RULE = "rule"
    """What suits the model, the budget and the data, in a run from scratch."""
    SOURCE_MODEL = "source model"
    DEFAULT = "default"
    """The option's own. This layer holds no values."""


GIVEN = (Origin.TYPED, Origin.STAGE, Origin.CONFIG)


class Settings:
    """Flat names and values, from which each component takes its own options."""

    def __init__(self, typed: Mapping[str, Any]) -> None:
        self._layers = {Origin.TYPED: dict(typed)}

    def with_layer(self, origin: Origin, values: Mapping[str, Any]) -> Self:
        """A copy in which this layer holds these values, and no others."""
        other = copy.copy(self)
        other._layers = self._layers | {origin: dict(values)}
        return other

    def extended(self, origin: Origin, values: Mapping[str, Any]) -> Self:
        """A copy in which this layer holds these values too."""
        return self.with_layer(origin, {**self[origin], **values})

    def without(self, origin: Origin, names: Collection[str]) -> Self:
        return self.with_layer(origin, {k: v for k, v in self[origin].items() if k not in names})

    def __getitem__(self, origin: Origin) -> Mapping[str, Any]:
        return types.MappingProxyType(self._layers.get(origin, {}))

    def has_layer(self, origin: Origin) -> bool:
        return origin in self._layers

    @property
    def origins(self) -> dict[str, Origin]:
        """For each name that any layer holds, the layer that decides it."""
        return {name: origin for origin in reversed(Origin) for name in self[origin]}

    @property
    def given(self) -> dict[str, Any]:
        """What the user typed or wrote in a config file."""
        return {name: value for origin in reversed(GIVEN) for name, value in self[origin].items()}

    def take(self, options: type[T]) -> T:
        """An options class, filled in and validated."""
        origins, values = self.origins, {}
        for flag in flags_of(options):  # type: ignore[arg-type]
            if origin := origins.get(flag.name):
                try:
                    values[flag.name] = flag.parse(self[origin][flag.name])
                except UerError as error:
                    where = "" if origin is Origin.TYPED else f" (From: {origin}.)"
                    raise UerError(f"{error}{where}") from None
        return options(**values)

    def reject_unknown(self, known: Iterable[str]) -> None:
        """Refuses any given name that no component declares."""
        known = set(known)
        for name in self.given:
            if name not in known:
                where = "" if name in self[Origin.TYPED] else " in the config file"
                raise UerError(f"Unknown setting --{name}{where}." + suggestion(name, known, "--"))

    def reject_unused(self, used: Collection[str], context: str) -> None:
        """Refuses a typed flag that would have no effect."""
        for name in self[Origin.TYPED]:
            if name not in used:
                raise UerError(f"--{name} does not apply to {context}. Leave it out.")


def take_only(options: type[T], typed: Mapping[str, Any]) -> T:
    """For a function whose keywords are the flags of one options class, and no others."""
    settings = Settings(typed)
    settings.reject_unknown(names_of([options]))
    return settings.take(options)
