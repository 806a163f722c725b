"""The layering that docs/architecture.md states, and the boundaries of the public API."""

import ast
import graphlib
import re

import pytest

import uer
from tests.support import ROOT

FOUNDATIONS = ["errors", "settings", "registry", "plugins", "resources", "storage", "logs"]
ORDER = [
    *FOUNDATIONS, "text", "data", "corpus", "kernels", "nn", "optim", "model", "targets",
    "distributed", "training", "interop", "inference", "commands", "cli", "__main__",
]  # fmt: skip
# Besides the foundations, these import only what is listed, and not all that comes before them.
NARROWED = {
    "kernels": ["data.batch"],
    "nn": ["kernels", "data.batch"],
    "optim": ["kernels.precision"],
    "model": ["text", "data", "kernels", "nn"],
    "targets": ["data", "kernels", "nn", "model"],
    "distributed": [],
    "training": ["data", "kernels", "nn", "optim", "model", "distributed"],
    "interop": ["text", "data", "corpus", "nn", "model"],
}
MODULES = {
    ".".join(path.relative_to(ROOT / "uer").with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "uer").rglob("*.py")
    if path != ROOT / "uer/__init__.py"
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_modules(module):
    """A public name counts as the module that defines it."""
    for name in imports(MODULES[module]):
        package, _, rest = name.partition(".")
        is_peer = module == "commands.check_device.peer"
        assert is_peer or package not in ("transformers", "datasets"), module
        if package == "uer" and rest:
            rest = uer._MODULE_OF[rest].removeprefix("uer.") if rest in uer.__all__ else rest
            yield rest if rest in MODULES else rest.rpartition(".")[0]


def part_of(module):
    return module.partition(".")[0]


def test_every_part_has_its_place_in_the_order():
    assert {part_of(module) for module in MODULES} == set(ORDER)


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_what_comes_before_it(part):
    before = ORDER[: ORDER.index(part)]
    allowed = [part, *(FOUNDATIONS + NARROWED[part] if part in NARROWED else before)]
    assert {part_of(each) for each in allowed} <= {part, *before}
    assert [
        (module, imported)
        for module in MODULES
        for imported in (imported_modules(module) if part_of(module) == part else ())
        if not any(f"{imported}.".startswith(f"{each}.") for each in allowed)
    ] == []


def test_no_modules_import_each_other():
    graph = {module: set(imported_modules(module)) - {module} for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


TARGET_FILES = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("uer/targets/*.py")])


@pytest.mark.parametrize("path", TARGET_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_built_in_targets_and_examples_use_public_names_only(path):
    public = {f"uer.{name}" for name in uer.__all__}
    siblings = "uer.targets." if path.parent.name == "targets" else ()
    ours = [name for name in imports(path) if name.startswith("uer.")]
    assert [name for name in ours if name not in public and not name.startswith(siblings)] == []
    tree = ast.parse(path.read_text())
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr in own
            assert getattr(node.value, "id", "") != "uer" or node.attr in uer.__all__


def test_every_public_name_can_be_imported():
    assert len(uer.__all__) > 50
    assert all(getattr(uer, name) is not None for name in uer.__all__)


def test_the_model_code_tests_no_device():
    device_test = re.compile(r"\.is_(cpu|cuda)\b|device\.type|torch\.cuda|[\"'](cpu|cuda)[\"']")
    sources = {name: path.read_text() for name, path in MODULES.items() if part_of(name) == "nn"}
    assert len(sources) > 10
    assert [name for name, source in sources.items() if device_test.search(source)] == []
