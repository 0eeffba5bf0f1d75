"""Making, removing, following and listing names."""

import ctypes
import os
import stat
import struct

from process import Arguments
from syscall import AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, call
from words import listing, quote

from .attributes import KINDS


def do_mkdir(a: Arguments) -> None:
    call("mkdirat", *a.at(), a.mode())


def do_mksock(a: Arguments) -> None:
    call("mknodat", *a.at(), stat.S_IFSOCK | a.mode(), 0)


def do_mkfifo(a: Arguments) -> None:
    call("mknodat", *a.at(), stat.S_IFIFO | a.mode(), 0)


def do_rmdir(a: Arguments) -> None:
    call("unlinkat", *a.at(), AT_REMOVEDIR)


def do_unlink(a: Arguments) -> None:
    call("unlinkat", *a.at(), 0)


def do_symlink(a: Arguments) -> None:
    call("symlinkat", a.data(), *a.at())


def do_link(a: Arguments) -> None:
    call("linkat", *a.at(), *a.at(), {"": 0, "FOLLOW": AT_SYMLINK_FOLLOW, "EMPTY_PATH": AT_EMPTY_PATH}[a.word()])


def do_rename(a: Arguments) -> None:
    call("renameat2", *a.at(), *a.at(), {"": 0, "NOREPLACE": 1, "EXCHANGE": 2}[a.word()])


def do_readlink(a: Arguments) -> str:
    start, path = a.at()
    return quote(os.readlink(path, dir_fd=start))


def do_realpath(a: Arguments) -> str:
    fd = call("openat", AT_FDCWD, a.data(), os.O_PATH, 0)
    try:
        return quote(os.readlink(str(fd).encode(), dir_fd=a.process.own_fds))
    finally:
        os.close(fd)


def do_ls(a: Arguments) -> str:
    fd = call("openat", *a.at(), os.O_RDONLY | os.O_DIRECTORY, 0)
    try:
        return listing(map(quote, sorted(map(os.fsencode, os.listdir(fd)))))
    finally:
        os.close(fd)


def do_getdents(a: Arguments) -> str | int:
    fd, buffer = a.fd(), ctypes.create_string_buffer(a.number())
    length = call("getdents64", fd, buffer, len(buffer))
    records, entries = buffer.raw[:length], []
    while records:
        size, kind = struct.unpack_from("HB", records, 16)
        entries.append((records[19:size].partition(b"\0")[0], KINDS[kind << 12]))
        records = records[size:]
    if {"": False, "COUNT": True}[a.word()]:
        return len(entries)
    return listing(f"{quote(name)}:{kind}" for name, kind in sorted(entries))
