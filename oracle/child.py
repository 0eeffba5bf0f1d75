"""A process that a script has forked. It does what the first process sends it, until that hangs up."""

import contextlib
import functools
import os
import pickle
import select
import socket
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from process import Process

# The sockets that this process has to others. A child closes its copies, so that a hang-up is seen.
links: list[socket.socket] = []


def send(link: socket.socket, message: object) -> None:
    data = pickle.dumps(message)
    link.sendall(len(data).to_bytes(8) + data)


def receive(link: socket.socket) -> Any:
    def exactly(count: int) -> bytes:
        data = b""
        while len(data) < count:
            data += link.recv(count - len(data)) or hung_up()
        return data

    return pickle.loads(exactly(int.from_bytes(exactly(8))))


def hung_up() -> NoReturn:
    raise EOFError("a process of the script has ended")


def serve(process: Process, link: socket.socket) -> None:
    with contextlib.suppress(EOFError):
        while True:
            task, function, args = receive(link)
            send(link, process.inside(task, functools.partial(function, process, *args)))


def fork(process: Process, end: socket.socket | None) -> int:
    """Fork a child that serves `end`. A process that is a child itself is sent that socket."""
    end = end or socket.socket(fileno=socket.recv_fds(links[0], 1, 1)[1][0])
    if pid := os.fork():
        end.close()
        return pid
    try:
        for link in links:
            link.close()
        links[:] = [end]
        serve(Process(process.proc, process.handles), end)
    except BaseException:  # noqa: BLE001 - the child must never return into its parent's code
        traceback.print_exc()
    finally:
        os._exit(0)


class Child:
    def __init__(self, parent: "Process | Child", task: str) -> None:
        self.link, end = socket.socketpair()
        links.append(self.link)
        if isinstance(parent, Process):
            self.pid = parent.inside(task, lambda: fork(parent, end))
        else:
            send(parent.link, (task, fork, [None]))
            with end:
                socket.send_fds(parent.link, [b"."], [end.fileno()])
            self.pid = receive(parent.link)

    def ask(self, task: str, function: Callable[..., object], *args: object) -> Any:
        send(self.link, (task, function, args))
        return receive(self.link)

    def end(self) -> None:
        """Wait until the process has ended, and so has let go of its directories."""
        with open(os.pidfd_open(self.pid), "rb") as process:
            links.remove(self.link)
            self.link.close()
            select.select([process], [], [])
