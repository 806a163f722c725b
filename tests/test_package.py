import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


def test_help_does_not_import_torch():
    code = "import sys, uer.cli; uer.cli.run(['--help']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains_with_presets_and_samples(route):
    def run(*words, **options):
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    clone, site = Path("clone").absolute(), Path("site").absolute()
    for name in ("uer", "models", "corpora"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    if route == "wheel":  # By way of an sdist, as a release is built.
        run(sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check", clone)
        requirement = next(clone.glob("dist/*.whl"))
    else:
        run("git", "init", clone)
        run("git", "add", ".", cwd=clone)
        run(
            "git", "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m.", cwd=clone
        )
        requirement = f"git+file://{clone}"
    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, requirement)
    words = ("pretrain", "--config_path", "models/bert/tiny_config.json", "--total_steps", 2)
    printed = run(site / "bin/uer", *words, env=os.environ | {"PYTHONPATH": str(site)})
    assert f"{site}/uer/corpora/documents.txt" in printed
    assert "2 x 128" in printed
    assert "Finished 2 steps" in printed
