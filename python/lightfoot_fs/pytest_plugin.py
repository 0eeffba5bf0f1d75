"""The fixtures `vfs`, `vfs_task` and `vfs_dir`, and the mark `vfs`. Installing the package is enough to have them."""

import contextlib
import pathlib
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from . import _patch
from ._mount import bypassed
from ._task import Task
from ._trees import machine

_SCOPES = ["function", "class", "module", "package", "session"]

_scopes: list[int] = []
"""The scope of each fixture that has a patch running, as an index of `_SCOPES`."""


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "vfs(allow=[...], real=[...]): the arguments of lightfoot_fs.patch for this test"
    )


@contextlib.contextmanager
def _patching(request: pytest.FixtureRequest, task: Task) -> Iterator[_patch.Patch]:
    uses_temp = "tmp_path_factory" in request.fixturenames
    # pytest remembers its base directory for the whole run, so that has to be real.
    with bypassed():
        temp = request.getfixturevalue("tmp_path_factory").getbasetemp()
        if "tmp_path" in request.fixturenames:
            temp = request.getfixturevalue("tmp_path")
    if uses_temp:
        task.catch_up()
        task.path(temp).mkdir(parents=True, exist_ok=True)
    options: dict[str, list[Any]] = {}
    for mark in request.node.iter_markers("vfs"):
        for name, values in mark.kwargs.items():
            options.setdefault(name, []).extend([values] if isinstance(values, str | pathlib.Path) else values)
    patch = _patch.patch(task, **options)
    _scopes.append(_SCOPES.index(request.scope))
    try:
        with patch:
            yield patch
    finally:
        _scopes.pop()


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
    """A fixture that will outlive the tree must not keep its files there."""
    outlives = _scopes and _SCOPES.index(fixturedef.scope) > max(_scopes)
    with _patch.real() if outlives else contextlib.nullcontext():
        return (yield)


@pytest.fixture
def vfs_task() -> Task:
    """The tree that `vfs` patches in. Override it to start from another, such as a fork of a fixture."""
    return machine()


@pytest.fixture
def vfs(request: pytest.FixtureRequest, vfs_task: Task) -> Iterator[Task]:
    """Sends the test's file calls to a tree in memory. By default that shows the real machine."""
    with _patching(request, vfs_task):
        yield vfs_task


@pytest.fixture
def vfs_dir(vfs: Task) -> Iterator[pathlib.Path]:
    """A new directory of `vfs` that C libraries and subprocesses can use too. It needs FUSE."""
    with vfs.mount() as path:
        yield path


# Between a test and its teardown the patch still holds. What pytest and its plugins do then is real.


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, Any, Any]:
    with bypassed():
        return (yield)


pytest_runtest_logreport = pytest_exception_interact = pytest_keyboard_interrupt = pytest_runtest_makereport
