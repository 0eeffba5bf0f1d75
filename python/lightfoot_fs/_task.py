"""A task: one user's view of a tree, with all that a test can do to it."""

import bz2
import contextlib
import errno as errnos
import gzip
import lzma
import os
import pathlib
import posixpath
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Self, Unpack, cast

from . import _mount, _native
from ._calls import Calls
from ._changes import Change, Operation, changes
from ._literal import Literal, flatten
from ._path import Path
from ._types import Settings, StrPath

COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


GLOB_CHARACTERS = set("*?[")


def escaped(path: str) -> str:
    return re.sub(r"([*?[\\ ])", r"\\\1", path)


@contextlib.contextmanager
def real_file(file: StrPath | IO[bytes], mode: str) -> Iterator[IO[bytes]]:
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    with contextlib.ExitStack() as stack:
        with _mount.bypassed():
            opened = stack.enter_context(open(file, mode))
        yield opened


class Task(Calls):
    """A user, a working directory and a tree. Get one from `machine`, `empty`, `Fixture.fork` and their kind.

    It has the functions of `os` that touch files, under the same names. Any number of threads can share it.
    """

    def __init__(self, tree: _native.Tree) -> None:
        self._mounts: list[str] = []
        self._patches: list[Callable[[], None]] = []

    def path(self, *parts: StrPath | Path) -> Path:
        """A path in this tree, with `pathlib`'s methods."""
        return Path(self, *parts)

    def makedirs(self, name: StrPath, mode: int = 0o777, exist_ok: bool = False) -> None:
        self.path(name).mkdir(mode, parents=True, exist_ok=exist_ok)

    def walk(self, top: StrPath, topdown: bool = True) -> Iterator[tuple[str, list[str], list[str]]]:
        """As `os.walk`, except that a symlink to a directory is listed among the files."""
        return ((str(path), dirs, files) for path, dirs, files in self.path(top).walk(topdown))

    def sync(self) -> None:
        self._tree.sync()

    # Literals and archives

    def write_tree(self, literal: Literal, at: StrPath = ".") -> None:
        """Makes the files of `literal` in the directory `at`, and that too if need be. No fault strikes this."""
        self._tree.write_literal(flatten(literal), at)

    def assert_tree(self, literal: Literal, at: StrPath = ".", *, ignore: Iterable[StrPath] = ()) -> None:
        """Fails with a diff unless the directory `at` has just the files of `literal`.

        The paths in `ignore` start at `at`. An empty directory for temporary files is ignored too, unless it is named.
        """
        __tracebackhide__ = True
        flat, ignored = flatten(literal), [os.fspath(path) for path in ignore]
        temp = os.path.relpath(_mount.real_temp_dir(), self.realpath(os.fspath(at)))
        first = temp.split("/")[0]
        if first not in (".", "..", *(entry[0].lstrip("/").split("/")[0] for entry in flat)):
            with contextlib.suppress(OSError):
                if self._tree.compare(flatten({temp.removeprefix(first): {}}), f"{at}/{first}", []) is None:
                    ignored.append(first)
        if difference := self._tree.compare(flat, at, ignored):
            raise AssertionError(f"{os.fspath(at)!r} is not as expected (-), but (+):\n{difference}")

    def unpack(self, archive: StrPath | IO[bytes], at: StrPath = ".", *, layer: bool = False) -> None:
        """Reads a tar archive into the directory `at`. With `layer`, its whiteouts remove files.

        A path is of a real file, which may be compressed with gzip, bzip2 or xz. A file object must be plain.
        """
        with real_file(archive, "rb") as stream:
            if stream is not archive:
                start = cast("Any", stream).peek(6)
                stream = next((read(stream) for magic, read in COMPRESSIONS.items() if start.startswith(magic)), stream)
            self._tree.unpack(stream, at, layer)
            # A compressed stream has its checksum after the archive's end.
            while stream is not archive and stream.read(1 << 20):
                pass

    def pack(self, archive: StrPath | IO[bytes], at: StrPath = ".") -> None:
        """Writes the directory `at` as a plain tar archive, to a file object or a real path."""
        with real_file(archive, "wb") as stream:
            self._tree.pack(stream, at)

    def pack_changes(self, archive: StrPath | IO[bytes]) -> None:
        """Writes what `diff` lists as a container layer."""
        with real_file(archive, "wb") as stream:
            self._tree.pack(stream, None)

    # Changes

    def diff(self) -> list[Change]:
        """What has been added, changed, removed or renamed since the tree was made, sorted by path."""
        return changes(self._tree.diff())

    def snapshot(self) -> "Snapshot":
        """The tree as it is now. It must be `empty()` or a fork."""
        return Snapshot(self._tree.snapshot())

    def catch_up(self) -> None:
        """Shows what other processes have changed in the real files. Otherwise that takes up to a second."""
        self._tree.catch_up()

    # Faults

    def fail(
        self,
        operation: Operation,
        errno: int = errnos.EIO,
        *,
        path: StrPath | None = None,
        after: int = 0,
        times: int | None = None,
    ) -> None:
        """Makes calls fail with `errno`: those at or below `path`, once `after` have passed, and only `times` of them.

        A string with `*`, `?` or `[`, or with no slash, is a line of `.gitignore`, such as `*.db`. A relative
        `path` of any other kind starts at the working directory.
        """
        if errno not in errnos.errorcode:
            raise ValueError(f"{errno!r} is no errno")
        self._tree.add_fault(operation, errno, 0, self._pattern(operation, path), after, times)

    def shorten(
        self,
        operation: typing.Literal["read", "write"],
        most: int,
        *,
        path: StrPath | None = None,
        after: int = 0,
        times: int | None = None,
    ) -> None:
        """As `fail`, but each read or write moves at most `most` bytes."""
        self._tree.add_fault(operation, None, most, self._pattern(operation, path), after, times)

    def _pattern(self, operation: str, path: StrPath | None) -> str | None:
        if path is None or isinstance(path, str) and "/" not in path.rstrip("/") and path.strip("./"):
            return path
        if isinstance(path, str) and GLOB_CHARACTERS & set(path):
            is_anchored = path.startswith(("/", "**/"))
            return path if is_anchored else posixpath.join(escaped(self.getcwd()), path.removeprefix("./"))
        whole = self.path(path).absolute()
        acts_on_link = operation in ("lookup", "remove", "rename") and not whole.is_dir()
        whole = whole.parent.resolve() / whole.name if acts_on_link else whole.resolve()
        return escaped(str(whole)) + ("/" if os.fspath(path).endswith("/") and whole.name else "")

    def clear_faults(self) -> int:
        """Removes every rule, and returns how many calls they have struck."""
        return self._tree.clear_faults()

    # Users

    @contextlib.contextmanager
    def as_user(self, uid: int, gid: int | None = None, groups: Iterable[int] = ()) -> Iterator[None]:
        """Inside it, the task has that user's rights, and new files are that user's. User 0 may do anything."""
        former = self._tree.user()
        self._tree.set_user(uid, uid if gid is None else gid, list(groups))
        try:
            yield
        finally:
            self._tree.set_user(*former)

    def spawn(self) -> "Task":
        """Another process in the same tree, with a user, a working directory and locks of its own."""
        return Task(self._tree.spawn())

    # The real world

    @contextlib.contextmanager
    def mount(self, at: StrPath | None = None) -> Iterator[pathlib.Path]:
        """Shows the directory `at` at a real path, which it gives, for C libraries and subprocesses. It needs FUSE.

        By default it makes a new directory, which has the same path in the tree and outside.
        """
        with _mount.mount_point() as point:
            if at is None:
                self.write_tree({}, point)
            with _mount.serving(self._tree, point if at is None else os.fspath(at), point):
                self._set_mounts([*self._mounts, point])
                try:
                    yield pathlib.Path(point)
                finally:
                    self._set_mounts([other for other in self._mounts if other != point])

    def _set_mounts(self, mounts: list[str]) -> None:
        self._mounts = mounts
        for update in self._patches:
            update()

    def shut_down(self) -> None:
        """Puts every change on storage, and lets go of the image or the server. Later calls fail with EIO."""
        self._tree.shut_down()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shut_down()


class Snapshot:
    """A tree as it was at one moment, with its inode numbers, times and attributes."""

    def __init__(self, native: _native.Snapshot) -> None:
        self._native = native

    def fork(self, **settings: Unpack[Settings]) -> Task:
        """A new tree that goes on from here."""
        return Task(self._native.fork(_native.Settings(**settings)))

    def diff(self, later: "Snapshot") -> list[Change]:
        """What `later` has added, changed or removed. Times are not compared."""
        return changes(self._native.diff(later._native))
