"""What a blocked call waits for and which locks are in a request's way: enough to tell when the outcome is open.

Linux does not promise which of two waiters wins, which of two owners `F_GETLK` reports, or through which of them it
looks for a deadlock.
"""

import contextlib
import os
import re
from dataclasses import dataclass

from process import Arguments, Process
from words import TOKEN

END = 2**63 - 1
LOCK_LINE = re.compile(rb"lock:\t\d+: (POSIX|OFDLCK) +ADVISORY +(READ|WRITE) (-?\d+) \S+ (\d+) (\d+|EOF)")
File = tuple[int, int]  # the device and the inode number


@dataclass(frozen=True)
class Claim:
    """A lock that is held or wanted, or the use of a pipe."""

    kind: str  # "range", "flock" or "pipe"
    file: File
    is_exclusive: bool = True
    first: int = 0
    last: int = END
    owner: object = None

    def conflicts_with(self, other: "Claim") -> bool:
        overlaps = (self.kind, self.file) == (other.kind, other.file) and self.first <= other.last
        return overlaps and other.first <= self.last and (self.is_exclusive or other.is_exclusive)


def identify(status: os.stat_result) -> File:
    return status.st_dev, status.st_ino


def held_through(process: Process, fd: int) -> list[Claim]:
    """The range locks of a descriptor. An open file has no name here, so its locks together stand for it."""
    locks = LOCK_LINE.findall(process.read_proc(f"self/fdinfo/{fd}"))
    file, open_file = identify(os.fstat(fd)), tuple(lock for lock in locks if lock[0] == b"OFDLCK")
    return [
        Claim("range", file, kind == b"WRITE", int(first), END if last == b"EOF" else int(last), owner)
        for family, kind, pid, first, last in locks
        for owner in [int(pid) if family == b"POSIX" else open_file]
    ]


def held(process: Process) -> list[Claim]:
    return [claim for fd in process.handles.values() for claim in held_through(process, fd)]


def wanted(process: Process, line: str) -> list[Claim]:
    """What a call would wait for, or ask about."""
    name, *rest = TOKEN.findall(line)
    a = Arguments(process, rest, {})
    with contextlib.suppress(OSError):
        match name:
            case "setlkw" | "getlk":
                return [wanted_range(a)]
            case "flock":
                return [Claim("flock", identify(os.fstat(a.fd())), a.word() == "EX")]
            case "open":
                _, (start, path) = a.word(), a.at()
                return [Claim("pipe", identify(os.stat(path, dir_fd=start)))]
            case "read" | "readv" | "write" | "writev" | "setfl":
                return [Claim("pipe", identify(os.fstat(a.fd())))]
            case "poll":
                return [Claim("pipe", identify(os.fstat(process.handles[h]))) for h in rest if h in process.handles]
    return []


def wanted_range(a: Arguments) -> Claim:
    fd, kind, start, length = a.fd(), a.word(), a.number(), a.number()
    first, last = (start + length, start - 1) if length < 0 else (start, start + length - 1 if length else END)
    file = identify(os.fstat(fd))
    owner: object = os.getpid()
    if a.word() == "OFD":
        # Two open files may hold the same shared locks, but not the same exclusive one.
        own = (c.owner for c in held_through(a.process, fd) if c.is_exclusive and isinstance(c.owner, tuple))
        owner = next(own, None)
    return Claim("range", file, kind == "WR", first, last, owner)


def has_several_blockers(request: Claim, locks: list[Claim]) -> bool:
    return len({lock.owner for lock in locks if lock.conflicts_with(request)} - {request.owner}) > 1


def may_hide_ring(waits: list[Claim]) -> bool:
    """Whether waits of processes and of open files together could form a ring that Linux has let close.

    A process in it would get EDEADLK when next woken, and Linux does not say when that is.
    """
    return len({isinstance(claim.owner, int) for claim in waits if claim.kind == "range"}) > 1
