"""pytest, coverage and the debugger around a patched test; and the manual's examples."""

import pathlib
import re
import subprocess
import sys

import pytest

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (pathlib.Path(__file__).parent.parent / "README.md").read_text(), re.DOTALL
)


def run(directory, source, *arguments, command=("pytest",), typed=""):
    (directory / "test_it.py").write_text(source)
    line = [sys.executable, "-m", *command, *arguments]
    return subprocess.run(line, cwd=directory, input=typed, capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize(
    "source",
    [pytest.param(text, id=str(n), marks=[pytest.mark.root] * ("vfs_dir" in text)) for n, text in enumerate(EXAMPLES)],
)
def test_an_example_of_the_manual(tmp_path, source):
    done = run(tmp_path, source)
    assert done.returncode == 0, done.stdout


def test_tools_work_around_a_test_in_an_empty_tree(tmp_path):
    (tmp_path / "late.py").write_text("VALUE = 1\n")
    source = """
from lightfoot_fs.pyfakefs import fs
def test_fails(fs, tmp_path, capfd, cache):
    import late
    (tmp_path / "f").write_text("")
    cache.set("my/key", 1)
    breakpoint()
    assert late.VALUE == 2  # the line
def test_later(tmp_path, cache):
    (tmp_path / "f").write_text("")
    assert cache.get("my/key", 0) == 1
"""
    done = run(tmp_path, source, "--junitxml=x.xml", command=["coverage", "run", "-m", "pytest"], typed="list\nc\n")
    assert "1 failed, 1 passed" in done.stdout and done.stdout.count("# the line") >= 2, done.stdout
    done = run(tmp_path, source.replace("breakpoint()", ""), command=["coverage", "run", "-m", "pytest"])
    report = run(tmp_path, source, command=["coverage", "report", "--include=late.py"])
    assert re.search(r"late.py +1 +0 +100%", report.stdout), done.stdout + report.stdout


@pytest.mark.vfs(allow=["subprocess"])
def test_the_mark_allows(vfs):
    assert subprocess.run(["true"]).returncode == 0
