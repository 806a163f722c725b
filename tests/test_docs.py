import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, write
from uer.cli import VERBS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}(?: file=(\S+))?\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    for _, block in blocks(page, "bash"):
        for line in block.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                yield words


def run_page(page, cli):
    """Runs each UER command of a page in order, in a folder that looks like a clone."""
    for name in ("corpora", "models", "examples"):
        Path(name).symlink_to(ROOT / name)
    for name, code in blocks(page, "python"):
        if name:
            write(name, code)
    ran = 0
    for words in commands(page):
        if words[0] == "python" and words[1] in ("preprocess.py", "pretrain.py"):
            done = subprocess.run(
                [sys.executable, ROOT / words[1], *words[2:]], capture_output=True
            )
            assert done.returncode == 0, (words, done.stderr)
        elif words[0] == "uer":
            status, _, errors = cli(*words[1:])
            assert status == 0, (words, errors)
        else:
            assert words[0] in ("make", "pip", "source"), words
            assert words[0] != "make" or f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
            continue
        ran += 1
    for name, code in blocks(page, "python"):
        if not name:
            exec(code, {"__name__": "page"})
    return ran


def test_the_readme_runs(cli):
    assert run_page(ROOT / "README.md", cli) >= 5


def test_the_tutorial_runs(cli):
    assert run_page(ROOT / "docs/adding-a-target.md", cli) == 4
    runpy.run_path("test_swap.py")["test_swap"]()


def test_the_whole_loop_of_the_fine_tuning_page_runs(cli):
    script = blocks(ROOT / "docs/fine-tuning.md", "bash")[-1][1]
    # The shell only expands the loops and globs; the commands run in this process, to save time.
    for name in ("corpora", "examples"):
        Path(name).symlink_to(ROOT / name)
    show = 'uer() { echo "$@"; }; python() { echo "${1%.py}" "${@:2}"; }\n'
    *training, comparing = script.splitlines()
    for part in ("\n".join(training), comparing):
        expanded = subprocess.run(["bash", "-c", show + part], capture_output=True, text=True)
        for line in expanded.stdout.splitlines():
            status, output, errors = cli(*line.split())
            assert status == 0, (line, errors)
    assert re.search(r"^runs +3 +3$", output, re.M)


def test_the_demo_learns_and_fills_masks(capsys):
    runpy.run_path(ROOT / "examples/demo.py")["main"](epochs=1)
    printed = capsys.readouterr().out
    first, *_, last = map(float, re.search("Held-out masked-token loss: (.*)", printed)[1].split())
    assert last < first - 0.1
    assert printed.count("[MASK]") == 3


def test_the_flag_reference_is_current():
    wanted = runpy.run_path(ROOT / "docs/flags.py")["reference"]()
    assert (ROOT / "docs/flags.md").read_text() == f"{wanted}\n", "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_use_real_flags(page):
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
    if page.name in ("from-uer-py.md", "adding-a-target.md"):  # Foreign flags; a plugin's flags.
        return
    known = set(re.findall(r"--\w+", (ROOT / "docs/flags.md").read_text()))
    for words in commands(page):
        if words[1:2] and words[1].removesuffix(".py") in VERBS:
            assert {word for word in words if word.startswith("--")} <= known, words
