"""Imports users' code: files, modules and the `uer.plugins` entry points."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import sys
import types
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from uer.errors import UerError
from uer.settings import option

_imported_digests: dict[str, str | None] = {}


@dataclass
class PluginOptions:
    """Plugins"""

    plugin: list[str] = option(
        [], "Python files or modules to import first, in every process", names="file"
    )


def load_plugins(plugins: Iterable[str] = ()) -> None:
    for entry_point in importlib.metadata.entry_points(group="uer.plugins"):
        entry_point.load()
    for plugin in plugins:
        if plugin.endswith(".py") or "/" in plugin:
            _import_file(Path(plugin))
            continue
        try:
            importlib.import_module(plugin)
        except ModuleNotFoundError as error:
            if not f"{plugin}.".startswith(f"{error.name}."):
                raise
            raise UerError(
                f"--plugin {plugin}: no such module. Install it, or give the path of a .py file."
            ) from None


def _import_file(path: Path) -> None:
    name = f"uer_plugin_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None or not path.is_file():
        raise UerError(f"--plugin {path}: no such .py file.")
    source = path.read_bytes()
    digest = hashlib.sha256(source).hexdigest()
    if _imported_digests.get(name) != digest:
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        # Cached bytecode can miss an edit made within a second of the last import.
        exec(compile(source, str(spec.origin), "exec"), vars(module))
        _imported_digests[name] = digest


def source_digest(component: type) -> str:
    """A hash of the file that defines a class or, in a notebook, of its methods' code."""
    path = _file_of(component.__module__)
    if path:
        known = _imported_digests.get(component.__module__)
        return known or hashlib.sha256(Path(path).read_bytes()).hexdigest()
    methods = [each.__code__ for each in vars(component).values() if hasattr(each, "__code__")]
    return hashlib.sha256(repr([_essence(code) for code in methods]).encode()).hexdigest()


def _essence(code: object) -> object:
    if not isinstance(code, types.CodeType):
        return code
    return code.co_code, code.co_names, [_essence(constant) for constant in code.co_consts]


def _file_of(module: str) -> str | None:
    path = getattr(sys.modules.get(module), "__file__", None)
    return path if path and Path(path).is_file() else None


def outside(components: Iterable[type]) -> list[type]:
    return [component for component in components if not component.__module__.startswith("uer.")]


def plugins_for_children(components: Iterable[type], flag: str) -> list[str]:
    """What a spawned process must import to have these classes."""
    plugins = []
    for component in outside(components):
        module, path = component.__module__, _file_of(component.__module__)
        if path is None:
            raise UerError(
                f"{component.__name__} is defined in a notebook or at a prompt, which other "
                f"processes cannot import. Move it to a file and pass that as --plugin, or use "
                f"--{flag} 1."
            )
        if module != "__main__":  # A child imports the main script by itself.
            package = module.partition(".")[0]
            findable = any(finder.find_spec(package, None) for finder in sys.meta_path)
            plugins.append(module if findable else path)
    return plugins
