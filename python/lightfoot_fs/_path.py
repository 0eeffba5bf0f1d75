"""A path in one task's tree, with the methods of `pathlib.Path`."""

import errno
import fnmatch
import functools
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, Any

from ._types import StrPath

if TYPE_CHECKING:
    from ._calls import Calls

MAX_LINKS = 40


@functools.total_ordering
class Path:
    """It is not `os.PathLike`, so that no function takes it for a real path by accident."""

    __slots__ = ("_pure", "task")

    def __init__(self, task: "Calls", *parts: "StrPath | Path") -> None:
        self.task = task
        self._pure: PurePosixPath = PurePosixPath(*(part._pure if isinstance(part, Path) else part for part in parts))

    def __str__(self) -> str:
        return str(self._pure)

    def __repr__(self) -> str:
        return f"lightfoot_fs.Path({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Path) and (self.task, self._pure) == (other.task, other._pure)

    def __lt__(self, other: "Path") -> bool:
        return self._pure < other._pure

    def __hash__(self) -> int:
        return hash(self._pure)

    def __truediv__(self, other: "StrPath | Path") -> "Path":
        return self.joinpath(other)

    # The text of the path

    @property
    def name(self) -> str:
        return self._pure.name

    @property
    def stem(self) -> str:
        return self._pure.stem

    @property
    def suffix(self) -> str:
        return self._pure.suffix

    @property
    def suffixes(self) -> list[str]:
        return self._pure.suffixes

    @property
    def anchor(self) -> str:
        return self._pure.anchor

    @property
    def parts(self) -> tuple[str, ...]:
        return self._pure.parts

    @property
    def parent(self) -> "Path":
        return self._with(self._pure.parent)

    @property
    def parents(self) -> list["Path"]:
        return [self._with(parent) for parent in self._pure.parents]

    def _with(self, *parts: "StrPath | Path") -> "Path":
        return Path(self.task, *parts)

    def joinpath(self, *parts: "StrPath | Path") -> "Path":
        return self._with(self, *parts)

    def with_name(self, name: str) -> "Path":
        return self._with(self._pure.with_name(name))

    def with_stem(self, stem: str) -> "Path":
        return self._with(self._pure.with_stem(stem))

    def with_suffix(self, suffix: str) -> "Path":
        return self._with(self._pure.with_suffix(suffix))

    def relative_to(self, other: "StrPath | Path") -> "Path":
        return self._with(self._pure.relative_to(str(other)))

    def is_relative_to(self, other: "StrPath | Path") -> bool:
        return self._pure.is_relative_to(str(other))

    def is_absolute(self) -> bool:
        return self._pure.is_absolute()

    def as_posix(self) -> str:
        return str(self)

    def match(self, pattern: str) -> bool:
        return self._pure.match(pattern)

    # Looking

    def absolute(self) -> "Path":
        return self if self.is_absolute() else self._with(self.task.getcwd(), self)

    def resolve(self, strict: bool = False) -> "Path":
        """Unless it is `strict`, the names that do not exist are kept as they are."""
        if strict or self.exists():
            return self._with(self.task.realpath(str(self)))
        done, rest, links = self._with("/"), list(reversed(self.absolute().parts)), 0
        while rest:
            step = done.parent if (name := rest.pop()) == ".." else done / name
            if step.is_symlink() and (links := links + 1) <= MAX_LINKS:
                rest.extend(reversed(step.readlink().parts))
            else:
                done = step
        return done

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self.task.stat(self._pure, follow_symlinks=follow_symlinks)

    def lstat(self) -> os.stat_result:
        return self.task.lstat(self._pure)

    def _is(self, is_wanted: Callable[[int], bool], follow_symlinks: bool = True) -> bool:
        try:
            return is_wanted(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return False
            raise

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(bool, follow_symlinks)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_fifo(self) -> bool:
        return self._is(stat.S_ISFIFO)

    def is_socket(self) -> bool:
        return self._is(stat.S_ISSOCK)

    def is_block_device(self) -> bool:
        return self._is(stat.S_ISBLK)

    def is_char_device(self) -> bool:
        return self._is(stat.S_ISCHR)

    def samefile(self, other: "StrPath | Path") -> bool:
        return os.path.samestat(self.stat(), self._with(other).stat())

    def readlink(self) -> "Path":
        return self._with(self.task.readlink(self._pure))

    def iterdir(self) -> Iterator["Path"]:
        return (self / name for name in self.task.listdir(self._pure))

    def walk(self, top_down: bool = True) -> Iterator[tuple["Path", list[str], list[str]]]:
        """Gives each directory with the names of its subdirectories and of all else. Symlinks are not followed."""
        pending: list[Path | tuple[Path, list[str], list[str]]] = [self]
        while pending:
            top = pending.pop()
            if isinstance(top, tuple):
                yield top
                continue
            dirs: list[str] = []
            others: list[str] = []
            for entry in self.task.scandir(top._pure):
                (dirs if entry.is_dir(follow_symlinks=False) else others).append(entry.name)
            if top_down:
                yield top, dirs, others
            else:
                pending.append((top, dirs, others))
            pending.extend(top / name for name in reversed(dirs))

    def glob(self, pattern: str) -> Iterator["Path"]:
        if not pattern or pattern.startswith("/"):
            raise ValueError(f"Unacceptable pattern: {pattern!r}")
        found = [self]
        for part in PurePosixPath(pattern).parts:
            dirs = [path for path in dict.fromkeys(found) if path.is_dir()]
            if part == "**":
                found = [below for top in dirs for below, _, _ in top.walk()]
            elif part == "..":
                found = [top / part for top in dirs]
            else:
                found = [path for top in dirs for path in top.iterdir() if fnmatch.fnmatchcase(path.name, part)]
        return (path for path in dict.fromkeys(found) if not pattern.endswith("/") or path.is_dir())

    def rglob(self, pattern: str) -> Iterator["Path"]:
        return self.glob(f"**/{pattern}")

    # Contents

    def open(
        self,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        return self.task.open_file(self._pure, mode, buffering, encoding, errors, newline)

    def read_bytes(self) -> bytes:
        with self.open("rb", 0) as file:
            return bytes(file.read())

    def read_text(self, encoding: str | None = None, errors: str | None = None, newline: str | None = None) -> str:
        with self.open("r", -1, encoding, errors, newline) as file:
            return str(file.read())

    def write_bytes(self, data: bytes) -> int:
        view = memoryview(data)
        with self.open("wb") as file:
            return file.write(view)

    def write_text(
        self, data: str, encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> int:
        if not isinstance(data, str):
            raise TypeError(f"data must be str, not {type(data).__name__}")
        with self.open("w", -1, encoding, errors, newline) as file:
            return file.write(data)

    # Changing

    def touch(self, mode: int = 0o666, exist_ok: bool = True) -> None:
        if exist_ok and self.exists():
            self.task.utime(self._pure)
        else:
            self.task.close(self.task.open(self._pure, os.O_CREAT | os.O_WRONLY | (0 if exist_ok else os.O_EXCL), mode))

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        for parent in reversed(self.parents if parents else []):
            if not parent.exists(follow_symlinks=False):
                parent.mkdir(exist_ok=True)
        try:
            self.task.mkdir(self._pure, mode)
        except OSError:
            if not (exist_ok and self.is_dir()):
                raise

    def chmod(self, mode: int, *, follow_symlinks: bool = True) -> None:
        self.task.chmod(self._pure, mode, follow_symlinks=follow_symlinks)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self.task.unlink(self._pure)
        except FileNotFoundError:
            if not missing_ok:
                raise

    def rmdir(self) -> None:
        self.task.rmdir(self._pure)

    def rmtree(self) -> None:
        """`shutil.rmtree`."""
        if self.is_symlink():
            raise OSError("Cannot call rmtree on a symbolic link")
        for top, _, others in self.walk(top_down=False):
            for name in others:
                (top / name).unlink()
            top.rmdir()

    def rename(self, target: "StrPath | Path") -> "Path":
        self.task.rename(self._pure, str(target))
        return self._with(target)

    replace = rename

    def symlink_to(self, target: "StrPath | Path") -> None:
        self.task.symlink(str(target), self._pure)

    def hardlink_to(self, target: "StrPath | Path") -> None:
        self.task.link(str(target), self._pure)
