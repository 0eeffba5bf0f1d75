"""`flock`, and the range locks of processes and of open files."""

import ctypes
import fcntl
import os
import struct
from collections.abc import Callable

from process import Arguments
from syscall import call

KINDS = dict(RD=fcntl.F_RDLCK, WR=fcntl.F_WRLCK, UN=fcntl.F_UNLCK)
FLOCK = struct.Struct("hhqqi4x")


def do_flock(a: Arguments) -> Callable[[], None] | None:
    fd, kind = a.fd(), dict(SH=fcntl.LOCK_SH, EX=fcntl.LOCK_EX, UN=fcntl.LOCK_UN)[a.word()]
    flags = {"": 0, "NB": fcntl.LOCK_NB}[a.word()]

    def job() -> None:
        call("flock", fd, kind | flags)

    if not flags:
        return job
    job()
    return None


def request(a: Arguments, posix_command: int, ofd_command: int) -> bytes:
    fd, lock = a.fd(), ctypes.create_string_buffer(FLOCK.pack(KINDS[a.word()], os.SEEK_SET, a.number(), a.number(), 0))
    call("fcntl", fd, {"": posix_command, "OFD": ofd_command}[a.word()], lock)
    return lock.raw


def do_setlk(a: Arguments) -> None:
    request(a, fcntl.F_SETLK, fcntl.F_OFD_SETLK)


def do_setlkw(a: Arguments) -> Callable[[], None]:
    def job() -> None:
        request(a, fcntl.F_SETLKW, fcntl.F_OFD_SETLKW)

    return job


def do_getlk(a: Arguments) -> str:
    kind, _, start, length, pid = FLOCK.unpack_from(request(a, fcntl.F_GETLK, fcntl.F_OFD_GETLK))
    if kind == fcntl.F_UNLCK:
        return "UN"
    owner = "OFD" if pid == -1 else f"process={a.process_names[pid]}"
    return f"{'RD' if kind == fcntl.F_RDLCK else 'WR'} {start} {length} {owner}"
