"""The rarer functions of `os` and `fcntl`, made of the native ones."""

import contextlib
import errno
import fcntl
import io
import os
import struct
from collections.abc import Sequence
from os import fstat, lseek, pread, pwrite, read, write
from typing import IO, TYPE_CHECKING, Any, NoReturn, overload

from . import _native
from ._guard import REMEDY, UnservedError
from ._native import UseReal, is_in_memory
from ._types import AnyPath

if TYPE_CHECKING:
    from _typeshed import FileDescriptorLike, ReadableBuffer, WriteableBuffer

FLOCK = struct.Struct("hhqqi")
"""`struct flock`, where offsets have 64 bits."""

MOST_AT_ONCE = 8 << 20
"""How much one call of `sendfile` or its kind moves."""

LIMITS = {
    "PC_NAME_MAX": 255,
    "PC_PATH_MAX": 4096,
    "PC_PIPE_BUF": 4096,
    "PC_LINK_MAX": 127,
    "PC_FILESIZEBITS": 64,
    "PC_NO_TRUNC": 1,
    "PC_CHOWN_RESTRICTED": 1,
}


def fail(number: int) -> NoReturn:
    raise OSError(number, os.strerror(number))


def number_of(fd: "FileDescriptorLike") -> int:
    number = fd.fileno() if hasattr(fd, "fileno") else fd
    if not isinstance(number, int):
        raise TypeError("argument must be an int, or have a fileno() method.")
    return number


class Calls(_native.Calls):
    """The functions of `os` that touch files, and `fcntl`'s. `os.lockf` is `os_lockf`."""

    def _check(self, fd: int) -> None:
        """Raises what a call on `fd` raises unless that is an open file in memory."""
        self.get_inheritable(fd)

    def open_file(
        self,
        file: AnyPath | int,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        """The built-in `open`."""
        is_binary = "b" in mode
        if len(set(mode)) != len(mode) or is_binary and "t" in mode:
            raise ValueError(f"invalid mode: {mode!r}")
        if is_binary and (encoding, errors, newline) != (None, None, None):
            raise ValueError("binary mode doesn't take an encoding, errors or newline argument")
        if buffering == 0 and not is_binary:
            raise ValueError("can't have unbuffered text I/O")
        raw = self._file_io(file if isinstance(file, int) else os.fspath(file), mode.replace("t", ""))
        if buffering == 0:
            return raw
        size = buffering if buffering > 1 else io.DEFAULT_BUFFER_SIZE
        layer = io.BufferedRandom if "+" in mode else io.BufferedReader if "r" in mode else io.BufferedWriter
        buffer = layer(raw, size)
        if is_binary:
            return buffer
        text = io.TextIOWrapper(buffer, io.text_encoding(encoding), errors, newline, buffering == 1)
        text.mode = mode  # type: ignore[misc]
        return text

    def dup(self, fd: int, /) -> int:
        return self._duplicate(fd, None, False)

    def dup2(self, fd: int, fd2: int, inheritable: bool = True) -> int:
        if is_in_memory(fd) != is_in_memory(fd2) and min(fd, fd2) >= 0:
            os.fstat(fd)
            raise UnservedError(f"dup2({fd}, {fd2}) joins a real descriptor and one in memory. {REMEDY}")
        self._check(fd)
        if fd2 < 0:
            fail(errno.EBADF)
        return fd if fd == fd2 else self._duplicate(fd, fd2, inheritable)

    def isatty(self, fd: int, /) -> bool:
        with contextlib.suppress(OSError):
            self._check(fd)
        return False

    def get_blocking(self, fd: int, /) -> bool:
        return not self._get_flags(fd) & os.O_NONBLOCK

    def set_blocking(self, fd: int, blocking: bool, /) -> None:
        self._set_flags(fd, self._get_flags(fd) & ~os.O_NONBLOCK | (0 if blocking else os.O_NONBLOCK))

    def readv(self, fd: int, buffers: "Sequence[WriteableBuffer]", /) -> int:
        self._check(fd)
        views = [memoryview(buffer).cast("B") for buffer in buffers]
        return scatter(self.read(fd, sum(map(len, views))), views)

    def preadv(self, fd: int, buffers: "Sequence[WriteableBuffer]", offset: int, flags: int = 0, /) -> int:
        self._check(fd)
        views = [memoryview(buffer).cast("B") for buffer in buffers]
        return self.readv(fd, views) if offset == -1 else scatter(self.pread(fd, sum(map(len, views)), offset), views)

    def writev(self, fd: int, buffers: "Sequence[ReadableBuffer]", /) -> int:
        self._check(fd)
        return self.write(fd, b"".join(buffers))

    def pwritev(self, fd: int, buffers: "Sequence[ReadableBuffer]", offset: int, flags: int = 0, /) -> int:
        self._check(fd)
        if flags & getattr(os, "RWF_APPEND", 0):
            offset = self.fstat(fd).st_size
        count = self.writev(fd, buffers) if offset == -1 else self.pwrite(fd, b"".join(buffers), offset)
        if flags & (os.RWF_SYNC | os.RWF_DSYNC):
            self.fsync(fd)
        return count

    def posix_fadvise(self, fd: int, offset: int, length: int, advice: int, /) -> None:
        self._check(fd)

    def fstatvfs(self, fd: int, /) -> os.statvfs_result:
        return self.statvfs(fd)

    def pathconf(self, path: AnyPath | int, name: str | int) -> int:
        self.stat(path)
        names = [known for known, number in os.pathconf_names.items() if name in (known, number)]
        if not names:
            raise ValueError("unrecognized configuration name")
        return LIMITS.get(names[0], -1)

    def fpathconf(self, fd: int, name: str | int, /) -> int:
        return self.pathconf(fd, name)

    def os_lockf(self, fd: int, command: int, length: int, /) -> None:
        self._check(fd)
        lock = (fcntl.F_UNLCK if command == os.F_ULOCK else fcntl.F_WRLCK, os.SEEK_CUR, 0, length, 0)
        if command in (os.F_LOCK, os.F_TLOCK, os.F_ULOCK):
            self._set_lock(fd, lock, False, command == os.F_LOCK)
        elif command != os.F_TEST:
            fail(errno.EINVAL)
        elif self._get_lock(fd, (fcntl.F_RDLCK, *lock[1:]), False)[0] != fcntl.F_UNLCK:
            fail(errno.EACCES)

    def lockf(self, fd: "FileDescriptorLike", cmd: int, len: int = 0, start: int = 0, whence: int = 0, /) -> None:
        self._check(fd := number_of(fd))
        if cmd == fcntl.LOCK_UN:
            kind = fcntl.F_UNLCK
        elif cmd & (fcntl.LOCK_SH | fcntl.LOCK_EX):
            kind = fcntl.F_RDLCK if cmd & fcntl.LOCK_SH else fcntl.F_WRLCK
        else:
            raise ValueError("unrecognized lockf argument")
        self._set_lock(fd, (kind, whence, start, len, 0), False, not cmd & fcntl.LOCK_NB)

    @overload
    def fcntl(self, fd: "FileDescriptorLike", cmd: int, arg: int = 0, /) -> int: ...
    @overload
    def fcntl(self, fd: "FileDescriptorLike", cmd: int, arg: bytes, /) -> bytes: ...
    def fcntl(self, fd: "FileDescriptorLike", cmd: int, arg: int | bytes = 0, /) -> int | bytes:
        self._check(fd := number_of(fd))
        if not isinstance(arg, int):
            return lock_by_struct(self, fd, cmd, bytes(arg))
        match cmd:
            case fcntl.F_DUPFD | fcntl.F_DUPFD_CLOEXEC:
                return self._duplicate(fd, None, cmd == fcntl.F_DUPFD)
            case fcntl.F_GETFD:
                return 0 if self.get_inheritable(fd) else fcntl.FD_CLOEXEC
            case fcntl.F_SETFD:
                self.set_inheritable(fd, not arg & fcntl.FD_CLOEXEC)
            case fcntl.F_GETFL:
                return self._get_flags(fd)
            case fcntl.F_SETFL:
                self._set_flags(fd, arg)
            case _:
                fail(errno.EINVAL)
        return 0

    @overload
    def ioctl(self, fd: "FileDescriptorLike", request: int, arg: bytes, mutate_flag: bool = True, /) -> bytes: ...
    @overload
    def ioctl(self, fd: "FileDescriptorLike", request: int, arg: int | bytearray | memoryview = 0, /) -> int: ...
    def ioctl(
        self, fd: "FileDescriptorLike", request: int, arg: "int | ReadableBuffer" = 0, mutate_flag: bool = True, /
    ) -> int | bytes:
        self._check(fd := number_of(fd))
        if isinstance(arg, int):
            return self._ioctl(fd, request & 0xFFFFFFFF, bytearray())
        if mutate_flag and not memoryview(arg).readonly:
            return self._ioctl(fd, request & 0xFFFFFFFF, memoryview(arg))
        self._ioctl(fd, request & 0xFFFFFFFF, copy := bytearray(arg))
        return bytes(copy)


def scatter(data: bytes, views: list[memoryview]) -> int:
    rest = memoryview(data)
    for view in views:
        part, rest = rest[: len(view)], rest[len(view) :]
        view[: len(part)] = part
    return len(data)


def lock_by_struct(calls: Calls, fd: int, command: int, packed: bytes) -> bytes:
    is_of_open_file = command in (fcntl.F_OFD_GETLK, fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW)
    if not is_of_open_file and command not in (fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW):
        fail(errno.EINVAL)
    lock = FLOCK.unpack_from(packed.ljust(FLOCK.size, b"\0"))
    if command in (fcntl.F_GETLK, fcntl.F_OFD_GETLK):
        return (FLOCK.pack(*calls._get_lock(fd, lock, is_of_open_file)) + packed[FLOCK.size :])[: len(packed)]
    calls._set_lock(fd, lock, is_of_open_file, command in (fcntl.F_SETLKW, fcntl.F_OFD_SETLKW))
    return packed


# The rest exist only under a patch. They use the hooked functions, since one descriptor may be real and the other
# not; and by their own names, since a test may have put a mock in `os`.


def move(src: int, dst: int, count: int, offset_src: int | None, offset_dst: int | None) -> int:
    if not (is_in_memory(src) or is_in_memory(dst)):
        raise UseReal
    if count < 0:
        raise ValueError("count cannot be negative")
    size = fstat(src).st_size
    if offset_src is None and not size:
        # It may be a pipe, which cannot take back what the other side has no room for.
        data = read(src, min(count, io.DEFAULT_BUFFER_SIZE))
        done = 0
        while done < len(data):
            done += write(dst, data[done:]) if offset_dst is None else pwrite(dst, data[done:], offset_dst + done)
        return done
    start = lseek(src, 0, os.SEEK_CUR) if offset_src is None else offset_src
    data = pread(src, min(count, max(size - start, io.DEFAULT_BUFFER_SIZE), MOST_AT_ONCE), start)
    done = write(dst, data) if offset_dst is None else pwrite(dst, data, offset_dst)
    if offset_src is None:
        lseek(src, start + done, os.SEEK_SET)
    return done


def sendfile(_: Calls, out_fd: int, in_fd: int, offset: int | None, count: int) -> int:
    return move(in_fd, out_fd, count, offset, None)


def copy_file_range(
    _: Calls, src: int, dst: int, count: int, offset_src: int | None = None, offset_dst: int | None = None
) -> int:
    if is_in_memory(dst) and fcntl.fcntl(dst, fcntl.F_GETFL) & os.O_APPEND:
        fail(errno.EBADF)
    return move(src, dst, count, offset_src, offset_dst)


def splice(
    _: Calls,
    src: int,
    dst: int,
    count: int,
    offset_src: int | None = None,
    offset_dst: int | None = None,
    flags: int = 0,
) -> int:
    return move(src, dst, count, offset_src, offset_dst)


def closerange(calls: Calls, fd_low: int, fd_high: int, /) -> None:
    calls._close_range(fd_low, fd_high)
    raise UseReal


def sync(calls: Calls) -> None:
    calls._tree.sync()


def no_terminal(calls: Calls, fd: int = 1, /) -> NoReturn:
    calls._check(fd)
    fail(errno.ENOTTY)
