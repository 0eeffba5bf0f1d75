"""The ways to get a task."""

import functools
import os
from typing import IO, Self, Unpack

from . import _native
from ._literal import Literal, WithMode
from ._mount import real_temp_dir
from ._task import Task
from ._types import Settings, StrPath


def machine(**settings: Unpack[Settings]) -> Task:
    """All of the real filesystem, with every change kept in memory. It starts in the real working directory."""
    task = Task(_native.Tree.machine(_native.Settings(**settings)))
    was_bypassed = _native.bypass(True)
    try:
        task.chdir(os.getcwd())
    except OSError:
        pass  # It has been removed, or is a mount of lightfoot's own.
    finally:
        _native.bypass(was_bypassed)
    return task


def tmpfs(*, casefold: bool = False, windows_names: bool = False, **settings: Unpack[Settings]) -> Task:
    """A tree in memory with nothing in it. It is the fastest, but has no diffs, snapshots or faults."""
    return Task(_native.Tree.tmpfs(_native.Settings(**settings), casefold, windows_names))


def empty(*, casefold: bool = False, windows_names: bool = False, **settings: Unpack[Settings]) -> Task:
    """A tree in memory that has only the directory for temporary files."""
    return bare_fixture(casefold, windows_names, settings.get("seed"), real_temp_dir()).fork(**settings)


@functools.lru_cache(maxsize=16)
def bare_fixture(casefold: bool, windows_names: bool, seed: int | None, _temp_dir: str) -> "Fixture":
    return Fixture({}, casefold=casefold, windows_names=windows_names, seed=seed)


def host(directory: StrPath, *, overlay: bool = False, **settings: Unpack[Settings]) -> Task:
    """A real directory as the root, with nothing outside it in reach. Changes are real, unless `overlay` is set."""
    if settings and not overlay:
        raise ValueError(f"{sorted(settings)} need overlay=True")
    return Task(_native.Tree.host(directory, _native.Settings(**settings) if overlay else None))


def ufs(image: StrPath, *, write: bool = False, create: int | None = None) -> Task:
    """A UFS disk image, as its user 0. `create` makes a new one of so many bytes. End with `shut_down`, or use `with`."""
    return Task(_native.Tree.ufs(image, write or create is not None, create))


def nfs(source: str, *, soft: bool = False) -> Task:
    """An NFSv3 export: `HOST:/EXPORT` or `nfs://HOST/EXPORT?nfsport=N&mountport=N`."""
    return Task(_native.Tree.nfs(source, soft))


class Fixture:
    """A tree that is built once and never changes. Each test takes a fork, which costs the same whatever its size."""

    def __init__(
        self,
        literal: Literal | None = None,
        *,
        archive: StrPath | IO[bytes] | None = None,
        casefold: bool = False,
        windows_names: bool = False,
        seed: int | None = None,
    ) -> None:
        """It has the files of `archive`, then those of `literal`, and the directory for temporary files."""
        settings: Settings = {} if seed is None else {"seed": seed}
        task = tmpfs(casefold=casefold, windows_names=windows_names, **settings)
        task.write_tree({real_temp_dir(): WithMode({}, 0o1777)})
        if archive is not None:
            task.unpack(archive)
        task.write_tree(literal or {})
        self._frozen = task._tree.freeze("/")

    @classmethod
    def of(cls, task: Task, directory: StrPath = "/") -> Self:
        """A copy of one directory of any tree, and of nothing else. For a real one, pass `host(path)`."""
        if task._tree.is_machine and task.realpath(os.fspath(directory)) == "/":
            raise ValueError("that would copy the whole machine into memory; name a directory")
        fixture = cls.__new__(cls)
        fixture._frozen = task._tree.freeze(directory)
        return fixture

    def fork(self, **settings: Unpack[Settings]) -> Task:
        """A writable tree of its own, which shares the fixture's data."""
        return Task(self._frozen.fork(_native.Settings(**settings)))
