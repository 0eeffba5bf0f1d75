"""Refusing the calls that no tree can serve, since they could write to the real disk."""

import os
import socket
import sys
import typing
from collections.abc import Callable
from typing import Any, TypeAlias
from urllib.parse import unquote, urlsplit

from ._native import is_in_memory

Allowance: TypeAlias = typing.Literal["subprocess", "sqlite3", "socket", "FileIO"]

REMEDY = "Put its files in the pytest fixture `vfs_dir`, or in `vfs.mount()`, which show the tree at a real path."

SUBPROCESS_EVENTS = ["subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"]
EVENTS = [*SUBPROCESS_EVENTS, "mmap.__new__", "sqlite3.connect", "socket.bind", "open"]


class UnservedError(RuntimeError):
    """A call would go past the patch, to the real filesystem. It is no `OSError`, which programs often swallow."""


def refuse(what: str, allowance: Allowance) -> UnservedError:
    return UnservedError(
        f"{what} would use the real filesystem, and not the one in memory. {REMEDY} "
        f"Or let it, with patch(allow=[{allowance!r}]) or the mark vfs(allow=[{allowance!r}])."
    )


def refuse_inherited_lock() -> UnservedError:
    return UnservedError(f"The lock was held when this process was forked, and its copy of it never ends. {REMEDY}")


def check_cwd(event: str, arguments: tuple[Any, ...], own: str, real: str) -> None:
    """Raises if the call would start in the directory `real`, where the program believes that it is in `own`."""
    if event in SUBPROCESS_EVENTS:
        path = arguments[2] or "." if event == "subprocess.Popen" else "."
    elif event == "sqlite3.connect":
        path = database_file(arguments[0]) or "/"
    else:
        return
    if not os.path.isabs(path):
        raise UnservedError(f"{arguments[0]!r} would start in the real {real!r}, and not in {own!r}. {REMEDY}")


def database_file(database: Any) -> str | None:
    """The file that SQLite may write for this name."""
    name = os.fsdecode(database)
    if not name.startswith("file:"):
        return None if name in ("", ":memory:") else name
    parts = urlsplit(name)
    is_harmless = parts.path in ("", ":memory:") or {"mode=memory", "immutable=1"} & set(parts.query.split("&"))
    return None if is_harmless else unquote(parts.path)


def is_for_resource_tracker() -> bool:
    """Whether `multiprocessing` is starting that helper, which runs no user's code."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in ("lightfoot_fs._patch", "multiprocessing.util", __name__):
        frame = frame.f_back
    return frame.f_globals.get("__name__") == "multiprocessing.resource_tracker"


def check(event: str, arguments: tuple[Any, ...], allowed: set[Allowance], is_real: Callable[[str], bool]) -> None:
    """Raises unless the audit event is harmless or allowed."""
    if event in SUBPROCESS_EVENTS:
        if "subprocess" not in allowed:
            raise refuse(f"The subprocess {arguments[0]!r}", "subprocess")
    elif event == "mmap.__new__":
        if is_in_memory(arguments[0]):
            raise UnservedError(f"A file of the tree cannot be mapped. {REMEDY} Or list it in patch(real=[...]).")
    elif event == "sqlite3.connect":
        path = database_file(arguments[0])
        if path and "sqlite3" not in allowed and not is_real(path):
            raise refuse(f"sqlite3.connect({arguments[0]!r})", "sqlite3")
    elif event == "socket.bind":
        if arguments[0].family == socket.AF_UNIX and "socket" not in allowed:
            path = os.fsdecode(arguments[1] if isinstance(arguments[1], str) else bytes(arguments[1]))
            if path[:1] not in ("", "\0") and not is_real(path) and "/pymp-" not in path:
                raise refuse(f"Binding a socket to {path!r}", "socket")
    elif event == "open" and not isinstance(arguments[0], int):
        # C code opens the file itself, or a subclass of `io.FileIO` does.
        path, mode, flags = arguments
        writes = flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) or set(mode or "") & set("wxa+")
        if writes and "FileIO" not in allowed and not is_real(os.fsdecode(path)):
            raise refuse(f"Opening {path!r} from C, or with a subclass of io.FileIO,", "FileIO")
