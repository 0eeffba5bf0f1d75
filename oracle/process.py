"""One process of a script: its handles, its tasks, and the arguments of a call that it makes."""

import functools
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from blocking import BlockingCall
from syscall import AT_FDCWD, CLONE_FS, call
from words import flag_bits, unquote

T = TypeVar("T")


class Process:
    """Each task but the first is a thread with its own credentials, root and working directory."""

    def __init__(self, proc: int, handles: dict[str, int]) -> None:
        self.proc, self.handles = proc, handles
        self.own_fds = os.open("self/fd", os.O_RDONLY, dir_fd=proc)
        self.threads: dict[str, ThreadPoolExecutor] = {}
        self.blocking: dict[str, BlockingCall] = {}

    def inside(self, task: str, job: Callable[[], T]) -> T:
        return self.threads[task].submit(job).result() if task in self.threads else job()

    def add_task(self, name: str) -> None:
        self.threads[name] = ThreadPoolExecutor(max_workers=1)
        self.inside(name, lambda: call("unshare", CLONE_FS))

    def bind(self, name: str, fd: int) -> None:
        self.release(name)
        self.handles[name] = fd

    def release(self, name: str) -> None:
        if name in self.handles:
            os.close(self.handles.pop(name))

    def release_all(self) -> None:
        for name in sorted(self.handles):
            self.release(name)

    def handle_names(self) -> list[str]:
        return sorted(self.handles)

    def read_proc(self, path: str) -> bytes:
        with open(os.open(path, os.O_RDONLY, dir_fd=self.proc), "rb", buffering=0) as file:
            return file.readall()

    def mount_table(self) -> list[tuple[bytes, bytes, str]]:
        """Each mount's point, root and options."""
        lines = [line.split(b" ") for line in self.read_proc("thread-self/mountinfo").split(b"\n")[:-1]]
        path = functools.partial(re.compile(rb"\\([0-7]{3})").sub, lambda m: bytes([int(m[1], 8)]))
        shown = ("ro", "rw", "noexec", "nosymfollow")
        return [(path(f[4]), path(f[3]), ",".join(o for o in f[5].decode().split(",") if o in shown)) for f in lines]

    def rest(self, task: str) -> int | None:
        return self.blocking[task].rest()

    def interrupt(self, task: str) -> None:
        self.blocking[task].interrupt()

    def take_result(self, task: str) -> str:
        return str(self.blocking.pop(task).result)


class Arguments:
    """The words of a call that are still to be read."""

    def __init__(self, process: Process, rest: list[str], process_names: dict[int, str]) -> None:
        self.process, self.rest, self.process_names = process, rest, process_names

    def word(self, default: str = "") -> str:
        return self.rest.pop(0) if self.rest else default

    def data(self) -> bytes:
        return unquote(self.rest.pop(0))

    def long_data(self) -> bytes:
        """`DATA`, or `DATA*N`: repeated, and cut to N bytes."""
        data = self.data()
        if not (self.rest and self.rest[0].startswith("*")):
            return data
        length = int(self.word()[1:])
        return (data * (length // len(data) + 1))[:length]

    def number(self) -> int:
        return int(self.word())

    def mode(self) -> int:
        return int(self.word("0"), 8)

    def flags(self, table: dict[str, int]) -> int:
        return flag_bits(table, self.word("-"))

    def fd(self) -> int:
        return self.process.handles.get(self.word(), -1)

    def at(self) -> tuple[int, bytes]:
        start = self.process.handles.get(self.word()[1:], -1) if self.rest[0].startswith("@") else AT_FDCWD
        return start, self.data()
