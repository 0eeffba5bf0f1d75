"""inotify."""

import ctypes
import os
import re
import struct

from process import Arguments
from syscall import call
from words import flag_names, listing, quote

from .data import may_block
from .files import OPEN
from .pipes import unread

KINDS = "ACCESS MODIFY ATTRIB CLOSE_WRITE CLOSE_NOWRITE OPEN MOVED_FROM MOVED_TO CREATE DELETE DELETE_SELF MOVE_SELF"
MASK = {name: 1 << bit for bit, name in enumerate(KINDS.split())} | dict(
    UNMOUNT=1 << 13, Q_OVERFLOW=1 << 14, IGNORED=1 << 15, ONLYDIR=1 << 24, DONT_FOLLOW=1 << 25, EXCL_UNLINK=1 << 26,
    MASK_CREATE=1 << 28, MASK_ADD=1 << 29, ISDIR=1 << 30, ONESHOT=1 << 31,
)  # fmt: skip
ALL_EVENTS = 0xFFF
EVENT = struct.Struct("iIII")
LONGEST_EVENT = EVENT.size + 256


def do_inotify(a: Arguments) -> None:
    a.process.bind(a.word(), call("inotify_init1", a.flags(OPEN)))


def do_watch(a: Arguments) -> int:
    return call("inotify_add_watch", a.fd(), a.data(), a.flags(MASK | dict(ALL_EVENTS=ALL_EVENTS)))


def do_unwatch(a: Arguments) -> None:
    call("inotify_rm_watch", a.fd(), a.number())


def describe(records: bytes) -> list[str]:
    events, offset = [], 0
    cookies: dict[int, int] = {}
    while offset < len(records):
        watch, mask, cookie, length = EVENT.unpack_from(records, offset)
        offset += EVENT.size + length
        name = records[offset - length : offset].rstrip(b"\0")
        name = re.sub(rb"\A#[0-9]+\Z", b"#", name)  # a `TMPFILE` is named after its inode number
        event = f"{watch}:{flag_names(MASK, mask)}" + (f":{quote(name)}" if name else "")
        events.append(event + (f"#{cookies.setdefault(cookie, len(cookies) + 1)}" if cookie else ""))
    return events


def sort_by_watch(events: list[str]) -> list[str]:
    return sorted(events, key=lambda event: int(event.partition(":")[0]))


def do_events(a: Arguments) -> object:
    fd, is_sorted = a.fd(), {"": False, "SORTED": True}[a.word()]
    if fd >= 0 and os.readlink(str(fd), dir_fd=a.process.own_fds) != "anon_inode:inotify":
        return "EINVAL"

    def job() -> str:
        buffer = ctypes.create_string_buffer(unread(fd) + LONGEST_EVENT)
        events = describe(ctypes.string_at(buffer, call("read", fd, buffer, len(buffer))))
        return listing(sort_by_watch(events) if is_sorted else events)

    return may_block(fd, job)
