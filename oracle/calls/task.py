"""A task's credentials and directories."""

import ctypes
import os

from process import Arguments
from syscall import call
from words import quote


def do_as(a: Arguments) -> None:
    uid, gid, groups = a.number(), a.number(), [int(g) for g in a.word().split(",") if g]
    # Bare system calls, as the C library's would change every thread.
    call("setresuid", 0, 0, 0)
    call("setgroups", len(groups), (ctypes.c_uint32 * len(groups))(*groups))
    call("setresgid", gid, gid, gid)
    call("setresuid", uid, uid, 0)


def do_umask(a: Arguments) -> None:
    os.umask(a.mode())


def do_chdir(a: Arguments) -> None:
    call("chdir", a.data())


def do_fchdir(a: Arguments) -> None:
    call("fchdir", a.fd())


def do_chroot(a: Arguments) -> None:
    call("chroot", a.data())


def do_getcwd(a: Arguments) -> str:
    buffer = ctypes.create_string_buffer(4096)
    call("getcwd", buffer, 4096)
    return quote(buffer.value) if buffer.value.startswith(b"/") else "ENOENT"
