"""Evaluates each line of its input, and prints the value or the name of the errno."""

import errno
import fcntl
import os
import signal
import struct
import sys
import threading
from typing import NoReturn

FLOCK = struct.Struct("hhqqi")
TYPES = {"r": fcntl.F_RDLCK, "w": fcntl.F_WRLCK, "u": fcntl.F_UNLCK}


def opened(flags: int = os.O_RDWR, name: str = "f") -> int:
    return os.open(name, flags | os.O_CREAT)


def lock(fd: int, kind: str, start: int = 0, length: int = 0, how: str = "SETLK") -> None:
    fcntl.fcntl(fd, getattr(fcntl, "F_" + how), FLOCK.pack(TYPES[kind], 0, start, length, 0))


def in_the_way(fd: int, kind: str, start: int = 0, length: int = 0) -> str:
    """The type, start, length and process that F_GETLK reports."""
    found = fcntl.fcntl(fd, fcntl.F_GETLK, FLOCK.pack(TYPES[kind], 0, start, length, 0))
    number, _, start, length, pid = FLOCK.unpack(found)
    kind = next(name for name in TYPES if TYPES[name] == number)
    return "nothing" if kind == "u" else f"{kind} {start} {length} {pid}"


def crowd(count: int) -> None:
    """Waits for a shared flock on so many threads, each of which prints its outcome."""

    def wait() -> None:
        say(f"fcntl.flock({opened()}, fcntl.LOCK_SH)")

    threading.stack_size(256 << 10)
    for _ in range(count):
        threading.Thread(target=wait, daemon=True).start()


def interrupt(*_: object) -> NoReturn:
    raise OSError(errno.EINTR, "a signal")


def say(line: str) -> None:
    try:
        value = eval(line, globals())
    except OSError as error:
        value = errno.errorcode.get(error.errno or 0, error.errno)
    os.write(1, f"{'ok' if value is None else value}\n".encode())


signal.signal(signal.SIGUSR1, interrupt)
for each in sys.stdin:
    say(each)
