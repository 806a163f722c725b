import os
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest
import torch

import uer
import uer.cli
import uer.plugins
from tests.support import SAMPLES
from uer.registry import REGISTRIES

if "UER_TEST_DATA" in os.environ:
    os.environ["UER_TEST_DATA"] = str(Path(os.environ["UER_TEST_DATA"]).resolve())
# Gradients change in their last bits with the thread count, here and in child processes.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# Compiled code stays out of the user's own cache.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{tempfile.gettempdir()}/uer-tests-compiled")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The path of a dataset for each layout."""
    folder = tmp_path_factory.mktemp("samples")
    return {
        layout: uer.preprocess(
            corpus_path=path, layout=layout, dataset_path=folder / f"{layout}.pt"
        ).name
        for layout, path in SAMPLES.items()
    }


@pytest.fixture
def documents(samples):
    return samples["documents"]


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process; gives its exit status, output and errors."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["uer", *map(str, words)])
        status = 0
        try:
            uer.cli.main()
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def no_plugin_outlives_its_test(monkeypatch):
    for registry in REGISTRIES:
        len(registry)  # Loads the built-in components.
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
        monkeypatch.setattr(registry, "modules", dict(registry.modules))
    monkeypatch.setattr(uer.plugins, "_imported_digests", {})
