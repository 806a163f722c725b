"""Names for components. Built-in ones register exactly as plugins do."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from uer.errors import UerError, suggestion

T = TypeVar("T")


class Registry(Mapping[str, Any]):
    def __init__(self, noun: str, built_in_module: str) -> None:
        self.noun = noun
        self._built_in_module = built_in_module
        self._entries: dict[str, Any] = {}
        self.modules: dict[str, str] = {}

    def add(self, name: str, entry: Any, module: str) -> None:
        """A module may register a name again, as a notebook cell does when it is run again."""
        if not module.startswith("uer."):
            self._load()
        if self.modules.setdefault(name, module) != module:
            raise UerError(
                f"The {self.noun} name {name!r} is taken by {self.modules[name]}. Choose another."
            )
        self._entries[name] = entry

    def register(self, name: str) -> Callable[[T], T]:
        """A class decorator that adds the class under this name."""

        def decorate(component: T) -> T:
            self.add(name, component, component.__module__)
            return component

        return decorate

    def built_in(self) -> list[str]:
        return [name for name in self if self.modules[name].startswith("uer.")]

    def _load(self) -> dict[str, Any]:
        importlib.import_module(self._built_in_module)
        return self._entries

    def __getitem__(self, name: str) -> Any:
        if name not in self._load():
            raise UerError(
                f"Unknown {self.noun} {name!r}.{suggestion(name, self)} The choices are "
                f"{', '.join(self)}; --plugin adds others."
            )
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._load()

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._load()))

    def __len__(self) -> int:
        return len(self._load())


TARGETS = Registry("target", "uer.targets")
ENCODERS = Registry("encoder", "uer.nn.encoders")
OPTIMIZERS = Registry("optimizer", "uer.optim.optimizers")
READERS = Registry("corpus layout", "uer.corpus.layouts")
TOKENIZERS = Registry("tokenizer", "uer.text.tokenizers")
REGISTRIES = (TARGETS, ENCODERS, OPTIMIZERS, READERS, TOKENIZERS)

register_encoder = ENCODERS.register
register_optimizer = OPTIMIZERS.register
register_reader = READERS.register
register_tokenizer = TOKENIZERS.register
