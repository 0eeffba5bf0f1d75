"""Opening and closing files, and their status flags."""

import contextlib
import ctypes
import errno
import fcntl
import os
import stat
from collections.abc import Callable

from process import Arguments
from syscall import call
from words import flag_names

# The C library's `O_LARGEFILE` is 0. `TMPFILE` contains `DIRECTORY`, and `SYNC` contains `DSYNC`.
OPEN = {
    name: getattr(os, "O_" + name) or (0o100000 if name == "LARGEFILE" else 0)
    for name in """RDONLY WRONLY RDWR CREAT EXCL TRUNC APPEND TMPFILE DIRECTORY NOFOLLOW PATH NONBLOCK CLOEXEC NOCTTY
    LARGEFILE DIRECT ASYNC NOATIME SYNC DSYNC""".split()
}
RESOLVE = dict(NO_XDEV=1, NO_MAGICLINKS=2, NO_SYMLINKS=4, BENEATH=8, IN_ROOT=16)


def is_fifo(start: int, path: bytes) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return stat.S_ISFIFO(os.stat(path, dir_fd=start).st_mode)
    return False


def open_scoped(where: tuple[int, bytes], flags: int, mode: int, resolve: int) -> int:
    # A rename or mount anywhere on the machine makes the kernel ask for a retry. In a mount that
    # is detached, it may do so for ever.
    for _ in range(10_000):
        with contextlib.suppress(BlockingIOError):
            return call("openat2", *where, (ctypes.c_uint64 * 3)(flags, mode, resolve), 24)
    raise BlockingIOError(errno.EAGAIN, "openat2")


def do_open(a: Arguments) -> Callable[[], None] | None:
    name, where, bits, mode = a.word(), a.at(), a.flags(OPEN | {k: v << 32 for k, v in RESOLVE.items()}), a.mode()
    resolve, flags = divmod(bits, 1 << 32)

    def job() -> None:
        try:
            fd = open_scoped(where, flags, mode, resolve) if resolve else call("openat", *where, flags, mode)
        finally:
            a.process.release(name)
        a.process.bind(name, fd)

    if is_fifo(*where) or (resolve & RESOLVE["IN_ROOT"] and not flags & os.O_PATH):
        return job
    job()
    return None


def do_close(a: Arguments) -> None:
    os.close(a.process.handles.pop(a.word(), -1))


def do_dup(a: Arguments) -> None:
    a.process.bind(a.word(), os.dup(a.fd()))


def do_getfl(a: Arguments) -> str:
    flags = call("fcntl", a.fd(), fcntl.F_GETFL)
    names = flag_names(OPEN, flags)
    return names if flags & os.O_ACCMODE else f"RDONLY|{names}".removesuffix("|-")


def do_setfl(a: Arguments) -> None:
    call("fcntl", a.fd(), fcntl.F_SETFL, a.flags(OPEN))


def do_fsync(a: Arguments) -> None:
    call("fsync", a.fd())


def do_syncfs(a: Arguments) -> None:
    call("syncfs", a.fd())
