"""The fixture `fs`, for a suite that was written for pyfakefs. Put this line in `conftest.py`:

from lightfoot_fs.pyfakefs import fs
"""

import errno
import locale
import os
import pathlib
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pytest

from ._mount import bypassed
from ._patch import Patch
from ._task import Task
from ._trees import empty
from ._types import AnyPath
from .pytest_plugin import _patching

__all__ = ["FakeFile", "FakeFilesystem", "fs", "fs_class", "fs_module", "fs_session"]

_DEFAULT_SIZE = 1 << 40


class DiskUsage(NamedTuple):
    total: int
    used: int
    free: int


class FakeFile:
    """A file or directory by its path. It has the fields of `os.stat_result`, and some of those can be set."""

    __slots__ = ("_task", "path")

    def __init__(self, task: Task, path: str) -> None:
        self._task = task
        self.path = path

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def size(self) -> int:
        return self._task.lstat(self.path).st_size

    @property
    def byte_contents(self) -> bytes:
        with self._task.as_user(0):
            return self._task.path(self.path).read_bytes()

    @property
    def contents(self) -> str:
        return self.byte_contents.decode(locale.getpreferredencoding(False))

    def set_contents(self, contents: str | bytes, encoding: str | None = None) -> None:
        with self._task.as_user(0):
            self._task.path(self.path).write_bytes(_encoded(contents, encoding, None))

    def __getattr__(self, name: str) -> int | float:
        if not name.startswith("st_"):
            raise AttributeError(f"lightfoot_fs.pyfakefs.FakeFile has no {name!r}")
        value: int | float = getattr(self._task.lstat(self.path), name)
        return value

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("st_") or not isinstance(value, int | float):
            return super().__setattr__(name, value)
        task, path, found = self._task, self.path, self._task.lstat(self.path)
        with task.as_user(0):
            match name:
                case "st_mode":
                    task.chmod(path, stat.S_IMODE(int(value)))
                case "st_size":
                    task.truncate(path, int(value))
                case "st_uid" | "st_gid":
                    task.lchown(path, *((int(value), -1) if name == "st_uid" else (-1, int(value))))
                case "st_atime" | "st_mtime":
                    times = (value, found.st_mtime) if name == "st_atime" else (found.st_atime, value)
                    task.utime(path, times, follow_symlinks=False)
                case _:
                    raise AttributeError(f"{name} cannot be set, as on Linux")


def _encoded(contents: str | bytes, encoding: str | None, errors: str | None) -> bytes:
    if isinstance(contents, bytes):
        return contents
    return contents.encode(encoding or locale.getpreferredencoding(False), errors or "strict")


class FakeFilesystem:
    """The methods of pyfakefs's class that tests use. `task` has all of lightfoot's."""

    # So that setting one of pyfakefs's switches, such as `os`, fails and does not do nothing.
    __slots__ = ("_is_paused", "_patch", "task")

    def __init__(self, patch: Patch) -> None:
        self.task = patch.task
        self._patch = patch
        self._is_paused = False

    def _new(self, path: AnyPath, make_dirs: bool = True) -> str:
        """The absolute form of a path that is about to be made."""
        whole = os.path.normpath(os.path.join(self.task.getcwd(), os.fsdecode(path)))
        if self.task.path(whole).exists(follow_symlinks=False):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), whole)
        if make_dirs:
            self.task.path(whole).parent.mkdir(parents=True, exist_ok=True)
        return whole

    def create_file(
        self,
        file_path: AnyPath,
        st_mode: int = stat.S_IFREG | 0o666,
        contents: str | bytes | None = "",
        st_size: int | None = None,
        create_missing_dirs: bool = True,
        apply_umask: bool = True,
        encoding: str | None = None,
        errors: str | None = None,
    ) -> FakeFile:
        path = self._new(file_path, create_missing_dirs)
        if stat.S_IFMT(st_mode) not in (0, stat.S_IFREG):
            self.task.mknod(path, st_mode)
            return FakeFile(self.task, path)
        fd = self.task.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(st_mode))
        try:
            with self.task.open_file(fd, "wb") as file:
                file.write(_encoded(contents or "", encoding, errors))
                if st_size is not None and not contents:
                    file.truncate(st_size)
                if not apply_umask:
                    self.task.fchmod(fd, stat.S_IMODE(st_mode))
        except OSError:
            self.task.unlink(path)
            raise
        return FakeFile(self.task, path)

    def create_dir(self, directory_path: AnyPath, perm_bits: int = 0o777, apply_umask: bool = True) -> FakeFile:
        self.task.mkdir(path := self._new(directory_path), perm_bits)
        if not apply_umask:
            self.task.chmod(path, perm_bits)
        return FakeFile(self.task, path)

    def create_symlink(self, file_path: AnyPath, link_target: AnyPath, create_missing_dirs: bool = True) -> FakeFile:
        self.task.symlink(link_target, path := self._new(file_path, create_missing_dirs))
        return FakeFile(self.task, path)

    def create_link(
        self, old_path: AnyPath, new_path: AnyPath, follow_symlinks: bool = True, create_missing_dirs: bool = True
    ) -> FakeFile:
        old = self.task.realpath(os.fsdecode(old_path)) if follow_symlinks else old_path
        self.task.link(old, path := self._new(new_path, create_missing_dirs), follow_symlinks=False)
        return FakeFile(self.task, path)

    def _copy_in(self, source: AnyPath, read_only: bool, target: AnyPath | None, is_dir: bool) -> FakeFile:
        with bypassed():
            real, default = os.path.realpath(os.fsdecode(source), strict=True), os.path.abspath(source)
            copied = [path.relative_to(real) for path in [pathlib.Path(real), *pathlib.Path(real).rglob("*")]]
        path = os.fsdecode(target or default)
        if not (is_dir and self.task.path(path).is_dir()):
            path = self._new(path)
        self.task._tree.copy_in(real, path)
        for copy in [self.task.path(path, below) for below in copied if read_only]:
            if copy.is_file(follow_symlinks=False):
                copy.chmod(stat.S_IMODE(copy.stat().st_mode) & ~0o222)
        return FakeFile(self.task, path)

    def add_real_file(
        self, source_path: AnyPath, read_only: bool = True, target_path: AnyPath | None = None
    ) -> FakeFile:
        return self._copy_in(source_path, read_only, target_path, is_dir=False)

    def add_real_directory(
        self, source_path: AnyPath, read_only: bool = True, lazy_read: bool = True, target_path: AnyPath | None = None
    ) -> FakeFile:
        return self._copy_in(source_path, read_only, target_path, is_dir=True)

    def add_real_symlink(self, source_path: AnyPath, target_path: AnyPath | None = None) -> FakeFile:
        with bypassed():
            text, default = os.readlink(os.fsdecode(source_path)), os.path.abspath(source_path)
        return self.create_symlink(target_path or default, text)

    def add_real_paths(self, path_list: Iterable[AnyPath], read_only: bool = True, lazy_dir_read: bool = True) -> None:
        for path in path_list:
            with bypassed():
                is_dir = os.path.isdir(path)
            self._copy_in(path, read_only, None, is_dir)

    def set_disk_usage(self, total_size: int, path: AnyPath | None = None) -> None:
        if self.get_disk_usage().used > total_size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        self.task._tree.set_capacity(total_size)

    def get_disk_usage(self, path: AnyPath | None = None) -> DiskUsage:
        total, used = self.task._tree.usage()
        total = _DEFAULT_SIZE if total is None else total
        return DiskUsage(total, used, total - used)

    def pause(self) -> None:
        if not self._is_paused:
            self._patch.pause()
        self._is_paused = True

    def resume(self) -> None:
        if self._is_paused:
            self._patch.resume()
        self._is_paused = False

    @property
    def cwd(self) -> str:
        return self.task.getcwd()

    @cwd.setter
    def cwd(self, path: AnyPath) -> None:
        self.task.path(os.fsdecode(path)).mkdir(parents=True, exist_ok=True)
        self.task.chdir(path)

    def get_object(self, file_path: AnyPath) -> FakeFile:
        self.task.lstat(file_path)
        return FakeFile(self.task, os.path.join(self.cwd, os.fsdecode(file_path)))

    def remove_object(self, file_path: AnyPath) -> None:
        path = self.task.path(os.fsdecode(file_path))
        with self.task.as_user(0):
            path.rmtree() if path.is_dir(follow_symlinks=False) else path.unlink()

    def exists(self, file_path: AnyPath, check_link: bool = False) -> bool:
        return self.task.path(os.fsdecode(file_path)).exists(follow_symlinks=not check_link)

    def isdir(self, path: AnyPath, follow_symlinks: bool = True) -> bool:
        return self.task.path(os.fsdecode(path)).is_dir(follow_symlinks=follow_symlinks)

    def isfile(self, path: AnyPath, follow_symlinks: bool = True) -> bool:
        return self.task.path(os.fsdecode(path)).is_file(follow_symlinks=follow_symlinks)

    def islink(self, path: AnyPath) -> bool:
        return self.task.path(os.fsdecode(path)).is_symlink()

    def makedirs(self, dir_name: AnyPath, mode: int = 0o777, exist_ok: bool = False) -> None:
        self.task.path(os.fsdecode(dir_name)).mkdir(mode, parents=True, exist_ok=exist_ok)

    def makedir(self, dir_path: AnyPath, mode: int = 0o777) -> None:
        self.task.mkdir(dir_path, mode)

    def __getattr__(self, name: str) -> object:
        if name in ("chmod", "link", "listdir", "readlink", "remove", "rename", "rmdir", "stat", "utime"):
            return getattr(self.task, name)
        raise AttributeError(f"lightfoot_fs.pyfakefs has no fs.{name}; see its docs for what differs from pyfakefs")


_active: list[FakeFilesystem] = []


def _filesystem(request: pytest.FixtureRequest) -> Iterator[FakeFilesystem]:
    """An empty tree. As in pyfakefs, the fixture of a narrower scope is the one of a wider, while that lasts."""
    if _active:
        yield _active[-1]
        return
    with _patching(request, empty()) as patch:
        patch.task._tree.list_oldest_first()
        _active.append(FakeFilesystem(patch))
        try:
            yield _active[-1]
        finally:
            _active.pop()


fs = pytest.fixture(name="fs")(_filesystem)
fs_class = pytest.fixture(name="fs_class", scope="class")(_filesystem)
fs_module = pytest.fixture(name="fs_module", scope="module")(_filesystem)
fs_session = pytest.fixture(name="fs_session", scope="session")(_filesystem)
