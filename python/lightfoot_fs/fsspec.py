"""Any task as a filesystem of fsspec. Its protocol is `lightfoot`."""

import datetime
import os
import posixpath
import shutil
import stat
from typing import IO, Any

from fsspec import AbstractFileSystem

from ._path import Path
from ._task import Task
from ._trees import tmpfs

_shared = tmpfs()
"""The tree of a filesystem that is given no task, as when a URL is opened."""


class LightfootFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Paths start at the tree's root. With `auto_mkdir`, writing a file makes the directories above it."""

    protocol = "lightfoot"
    root_marker = "/"
    # Instances are cached by a digest of their arguments, which cannot tell tasks apart.
    cachable = False

    def __init__(self, task: Task | None = None, auto_mkdir: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.task = _shared if task is None else task
        self.auto_mkdir = auto_mkdir

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        return posixpath.join("/", super()._strip_protocol(os.fspath(path)).lstrip("/"))

    def _at(self, path: str) -> Path:
        return self.task.path(self._strip_protocol(path))

    def _for_writing(self, path: str) -> Path:
        at = self._at(path)
        if self.auto_mkdir:
            at.parent.mkdir(parents=True, exist_ok=True)
        return at

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        at = self._at(path)
        found = at.lstat()
        info: dict[str, Any] = {"name": str(at), "islink": stat.S_ISLNK(found.st_mode)}
        if info["islink"]:
            info["destination"] = str(at.readlink())
            found = at.stat() if at.exists() else found
        kind = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}.get(stat.S_IFMT(found.st_mode), "other")
        fields = {
            name: getattr(found, f"st_{name}") for name in ("size", "mode", "uid", "gid", "mtime", "ino", "nlink")
        }
        return info | fields | {"type": kind, "created": found.st_ctime}

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        at = self._at(path)
        names = sorted(map(str, at.iterdir())) if stat.S_ISDIR(at.stat().st_mode) else [str(at)]
        return [self.info(name) for name in names] if detail else names

    def mkdir(self, path: str, create_parents: bool = True, **options: Any) -> None:
        self._at(path).mkdir(parents=create_parents)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        self._at(path).mkdir(parents=True, exist_ok=exist_ok)

    def rmdir(self, path: str) -> None:
        self._at(path).rmdir()

    def rm_file(self, path: str) -> None:
        self._at(path).unlink()

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        # Only the tops are expanded, since fsspec's own walk would follow symlinks and remove what they lead to.
        for top in map(self._at, reversed(self.expand_path(path))):
            if not top.is_dir(follow_symlinks=False):
                top.unlink()
            elif not recursive:
                raise ValueError("Cannot delete directory, set recursive=True")
            elif maxdepth is None:
                top.rmtree()
            else:
                raise NotImplementedError("rm takes no maxdepth")

    def cp_file(self, path1: str, path2: str, **options: Any) -> None:
        source = self._at(path1)
        if source.is_dir():
            self.makedirs(path2, exist_ok=True)
            return
        if self._at(path2).exists() and source.samefile(self._at(path2)):
            raise shutil.SameFileError(f"{path1!r} and {path2!r} are the same file")
        with source.open("rb") as original, self._for_writing(path2).open("wb") as copy:
            shutil.copyfileobj(original, copy)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, **options: Any) -> None:
        if isinstance(path1, str) and self._at(path1).exists(follow_symlinks=False):
            source, target = self._at(path1), self._for_writing(path2)
            source.rename(target / source.name if target.is_dir() and not target.samefile(source) else target)
        else:
            super().mv(path1, path2, recursive=recursive, **options)

    def touch(self, path: str, truncate: bool = True, **options: Any) -> None:
        at = self._for_writing(path)
        at.touch()
        if truncate:
            self.task.truncate(str(at), 0)

    def symlink(self, src: str, dst: str, **options: Any) -> None:
        self._at(dst).symlink_to(self._at(src))

    def chmod(self, path: str, mode: int) -> None:
        self._at(path).chmod(mode)

    def created(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["created"], datetime.UTC)

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.UTC)

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **options: Any) -> IO[bytes]:
        if "r" in mode:
            file: Any = self._at(path).open(mode)
            file.size = self.task.fstat(file.fileno()).st_size
            return file  # type: ignore[no-any-return]
        if not autocommit:
            raise NotImplementedError("there are no transactions; take a snapshot instead")
        return self._for_writing(path).open(mode)
