"""Pipes, and asking any file whether it is ready."""

import ctypes
import fcntl
import select
import struct
import termios
from collections.abc import Callable

from process import Arguments
from syscall import call
from words import flag_names, listing

from .files import OPEN

READINESS: dict[str, int] = {name: getattr(select, "POLL" + name) for name in "IN OUT ERR HUP NVAL".split()}
NOT_OPEN = 1 << 30  # `poll` would skip a negative descriptor


def unread(fd: int) -> int:
    count = ctypes.c_int()
    call("ioctl", fd, termios.FIONREAD, ctypes.byref(count))
    return count.value


def do_pipe(a: Arguments) -> None:
    names, ends = (a.word(), a.word()), (ctypes.c_int * 2)()
    call("pipe2", ends, a.flags(OPEN))
    for name, fd in zip(names, ends, strict=True):
        a.process.bind(name, fd)


def do_getpipesz(a: Arguments) -> int:
    return call("fcntl", a.fd(), fcntl.F_GETPIPE_SZ)


def do_setpipesz(a: Arguments) -> int:
    return call("fcntl", a.fd(), fcntl.F_SETPIPE_SZ, a.number())


def do_fionread(a: Arguments) -> int:
    return unread(a.fd())


def do_poll(a: Arguments) -> str | Callable[[], str]:
    requests = []
    while len(a.rest) > 1:
        requests.append(struct.pack("ihh", a.process.handles.get(a.word(), NOT_OPEN), a.flags(READINESS), 0))
    waits, buffer = {"": False, "WAIT": True}[a.word()], ctypes.create_string_buffer(b"".join(requests))

    def job() -> str:
        call("poll", buffer, len(requests), -1 if waits else 0)
        return listing(flag_names(READINESS, ready) for _, _, ready in struct.iter_unpack("ihh", buffer.raw[:-1]))

    return job if waits else job()
