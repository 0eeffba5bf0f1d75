"""Runs CPython's own tests of files, each inside `patch()`, and checks that they have left the disk alone.

With `--real` it runs them unpatched in /dev/shm, for comparison.
"""

import collections
import contextlib
import importlib
import os
import subprocess
import sys
import tempfile
import unittest

import lightfoot_fs

MODULES = ["test_os", "test_shutil", "test_pathlib", "test_tempfile", "test_glob"]
AT_LEAST = 800


def cases(suite):
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def run(top, is_real):
    """Each test gets a suite of its own, so that its class's set-up is inside the patch too."""
    os.chdir(top)
    os.environ["TMPDIR"] = tempfile.tempdir = top
    modules = [importlib.import_module(f"test.{name}") for name in MODULES]
    before = os.stat(top).st_mtime_ns
    counts, touched = collections.Counter(), 0
    for test in [test for module in modules for test in cases(unittest.defaultTestLoader.loadTestsFromModule(module))]:
        if "-v" in sys.argv:
            print(test.id(), flush=True)
        result = unittest.TestResult()
        with contextlib.nullcontext() if is_real else lightfoot_fs.patch(allow=["subprocess"]) as vfs:
            unittest.TestSuite([test]).run(result)
            touched += bool(vfs and vfs.stat(top).st_mtime_ns != before)
        problems = result.errors + result.failures
        outcome = "failed" if problems else "skipped" if result.skipped and not problems else "passed"
        counts[outcome] += 1
        for _, text in problems[:1]:
            print(f"{test.id()}: {text if '-v' in sys.argv else text.strip().splitlines()[-1][:160]}", flush=True)
        if not is_real and os.stat(top).st_mtime_ns != before:
            print(f"{test.id()}: the real directory was changed", flush=True)
            counts["real"] += 1
            before = os.stat(top).st_mtime_ns
    print(f"{dict(counts)}; {touched} changed the directory in memory")
    return counts, touched


def main():
    is_real = "--real" in sys.argv
    top = tempfile.mkdtemp(dir="/dev/shm")
    try:
        counts, touched = run(top, is_real)
    finally:
        subprocess.run(["rm", "-rf", top], check=True)
    assert counts["passed"] >= AT_LEAST
    assert is_real or touched > 500 and not counts["real"]


if __name__ == "__main__":
    main()
