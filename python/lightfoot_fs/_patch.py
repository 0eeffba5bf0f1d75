"""Sending the whole process's file calls to a task."""

import _posixsubprocess
import contextlib
import os
import posix
import sys
import tempfile
import threading
import typing
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from . import _guard, _hooks, _native
from ._calls import Calls
from ._guard import Allowance
from ._mount import bypassed, real_temp_dir
from ._task import Task
from ._trees import machine
from ._types import StrPath

FORK_EXEC = _posixsubprocess.fork_exec

started: list["Patch"] = []
"""The patches that have been started. The last one counts."""

changing = threading.RLock()
"""Held while the hooks are installed, or the active patch changes."""

is_installed = False


def on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    for latest in started[-1:]:
        if not (latest.task._mounts and event in _guard.SUBPROCESS_EVENTS):
            _guard.check(event, arguments, latest._allowed, latest._is_real)
        if event != "open":
            latest._check_cwd(event, arguments)


def fork_exec(_: Calls, arguments: Any, *rest: Any) -> NoReturn:
    """`multiprocessing` starts programs without an audit event."""
    if any(isinstance(fd, int) and _native.is_in_memory(fd) for fd in rest[:13]):
        raise _guard.UnservedError(f"A subprocess cannot be given a file in memory. {_guard.REMEDY}")
    if not _guard.is_for_resource_tracker():
        on_audit("subprocess.Popen", (arguments[0], arguments, rest[3]))
    raise _native.UseReal


def umask(calls: Calls, mask: int, /) -> int:
    """Real paths, mounts and subprocesses go by the process's own, so that is set too until the patch ends."""
    with bypassed():
        former = posix.umask(mask)
    for latest in started[-1:]:
        latest._real_umask = former if latest._real_umask is None else latest._real_umask
    return calls.umask(mask)


def install() -> None:
    global is_installed
    with changing:
        if not is_installed:
            is_installed = True
            _hooks.install(umask)
            _native.hook(FORK_EXEC, fork_exec)
            _native.on_audit(_guard.EVENTS, on_audit)


def activate() -> None:
    with changing:
        is_active = started and not started[-1]._pauses
        _native.activate(started[-1]._calls if is_active else None)


def in_child() -> None:
    global changing
    changing = threading.RLock()
    _native.mark_inherited()


os.register_at_fork(after_in_child=in_child)


@contextlib.contextmanager
def real() -> Iterator[None]:
    """Inside it, this thread's calls go to the real filesystem."""
    was_bypassed = _native.bypass(True)
    try:
        yield
    finally:
        _native.bypass(was_bypassed)
        if started and not was_bypassed:
            started[-1]._catch_up()


class Patch:
    """See `patch`. Entering it gives its task."""

    def __init__(self, task: Task, allow: Iterable[Allowance], real: Iterable[StrPath]) -> None:
        self.task = task
        self._allowed = set(allow)
        if unknown := self._allowed - set(typing.get_args(Allowance)):
            raise ValueError(f"allow takes a list of {typing.get_args(Allowance)}, not {sorted(unknown)}")
        self._real = [os.path.abspath(path) for path in ([real] if isinstance(real, str) else real)]
        self._calls = Calls(task._tree, True)
        self._pauses = 0
        self._real_umask: int | None = None

    def start(self) -> Task:
        if self in started:
            raise RuntimeError("this patch has been started already")
        install()
        # `tempfile` remembers its first choice, which must not be one that only this tree suggests.
        if tempfile.tempdir is None:
            real_temp_dir()
        was_bypassed = _native.bypass(True)
        try:
            self._real_cwd = posix.getcwd()
        except FileNotFoundError:
            self._real_cwd = "/"
        finally:
            _native.bypass(was_bypassed)
        self._first_cwds = (self._own_cwd(), self._real_cwd)
        if self.task._tree.is_machine and self._own_cwd() == self._real_cwd:
            self._calls._share_cwd(self._real_cwd)
        self.task._patches.append(self._update_real)
        self._update_real()
        # Otherwise an import would show as a change, and count against quotas and faults.
        self._wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        started.append(self)
        activate()
        return self.task

    def stop(self) -> None:
        with changing:
            if self not in started:
                return
            # If a later patch goes on, that will be the one to put things back.
            later = started[started.index(self) + 1 :]
            started.remove(self)
            self.task._patches.remove(self._update_real)
            activate()
            if later:
                later[0]._wrote_no_bytecode, later[0]._real_cwd = self._wrote_no_bytecode, self._real_cwd
                later[0]._real_umask = later[0]._real_umask if self._real_umask is None else self._real_umask
                return
            sys.dont_write_bytecode = self._wrote_no_bytecode
            with bypassed(), contextlib.suppress(OSError):
                if self._real_umask is not None:
                    posix.umask(self._real_umask)
                posix.chdir(self._real_cwd)

    def pause(self) -> None:
        """Sends every thread's calls to the real filesystem, until `resume`. Pauses nest."""
        self._pauses += 1
        activate()

    def resume(self) -> None:
        self._pauses = max(self._pauses - 1, 0)
        self._catch_up()
        activate()

    def __enter__(self) -> Task:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _own_cwd(self) -> str:
        try:
            return self._calls.getcwd()
        except FileNotFoundError:
            return "a removed directory"

    def _check_cwd(self, event: str, arguments: tuple[Any, ...]) -> None:
        """The real process cannot follow a `chdir` into a directory that is only in memory."""
        with bypassed(), contextlib.suppress(FileNotFoundError):
            own, real = self._own_cwd(), posix.getcwd()
            if own != real and (own, real) != self._first_cwds:
                _guard.check_cwd(event, arguments, own, real)

    def _catch_up(self) -> None:
        if self.task._tree.is_machine:
            self.task.catch_up()

    def _update_real(self) -> None:
        self._calls._set_real(self._real + self.task._mounts)

    def _is_real(self, path: str) -> bool:
        """For a path that C code is given, which starts at the real working directory."""
        with bypassed():
            path = os.path.abspath(path)
        return any(os.path.commonpath([path, top]) == top for top in [*self._real, *self.task._mounts, os.devnull])


def patch(task: Task | None = None, *, allow: Iterable[Allowance] = (), real: Iterable[StrPath] = ()) -> Patch:
    """Makes `open`, `os`, `io` and `fcntl`, and so all that is built on them, use `task` in every thread.

    By default that is a new `machine()`. The paths in `real`, and all below them, stay real. `allow` lists the calls
    that may go past the patch, and otherwise raise `UnservedError`.
    """
    return Patch(machine() if task is None else task, allow, real)
