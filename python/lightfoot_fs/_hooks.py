"""Which of the interpreter's functions are hooked, and by what. That is done once, at the first patch."""

import fcntl
import genericpath
import io
import os
import posix
import posixpath
import types
from collections.abc import Callable
from typing import Any

from . import _calls, _native
from ._calls import Calls

OS_METHODS = """
    access chdir chmod chown chroot close dup dup2 fchdir fchmod fchown fdatasync fpathconf fstat fstatvfs fsync
    ftruncate get_blocking get_inheritable getcwd getcwdb getxattr isatty lchown link listdir listxattr lseek lstat
    mkdir mkfifo mknod open pathconf posix_fadvise posix_fallocate pread preadv pwrite pwritev read readinto readlink
    readv remove removexattr rename replace rmdir scandir set_blocking set_inheritable setxattr stat statvfs symlink
    truncate unlink utime write writev
""".split()  # noqa: SIM905

OS_OTHERS: dict[str, Callable[..., Any]] = {
    "closerange": _calls.closerange,
    "copy_file_range": _calls.copy_file_range,
    "get_terminal_size": _calls.no_terminal,
    "lockf": Calls.os_lockf,
    "sendfile": _calls.sendfile,
    "splice": _calls.splice,
    "sync": _calls.sync,
    "ttyname": _calls.no_terminal,
}

BUILTINS = {
    (module, name): function
    for module in (posix, fcntl)
    for name, function in vars(module).items()
    if isinstance(function, types.BuiltinFunctionType)
}
"""As they are when this is imported, since a test may have put a mock in a function's place by its first patch."""

FILE_IO = io.FileIO
PATH_FUNCTIONS = {name: getattr(genericpath, name) for name in ("exists", "isdir", "isfile")}
PATH_FUNCTIONS["realpath"] = posixpath.realpath


# The functions of `os.path` get this code, with the strings replaced by objects. It takes no shortcut while a test has
# put a mock in the place of the function that they would call.
def predicate_template(path: Any) -> Any:
    module: Any = "module"
    shortcut: Any = "shortcut"
    usual: Any = "usual"
    stat: Any = "stat"
    found = shortcut(path) if module.stat is stat else None
    return usual(path) if found is None else found


def realpath_template(filename: Any, *, strict: Any = False) -> Any:
    module: Any = "module"
    shortcut: Any = "shortcut"
    usual: Any = "usual"
    lstat: Any = "lstat"
    found = shortcut(filename) if module.lstat is lstat else None
    return usual(filename, strict=strict) if found is None else found


def add_shortcut(name: str, function: types.FunctionType) -> None:
    usual = types.FunctionType(function.__code__, function.__globals__)
    usual.__kwdefaults__ = function.__kwdefaults__
    values = {"module": os, "shortcut": getattr(_native, name), "usual": usual}
    values |= {name: BUILTINS[posix, name] for name in ("stat", "lstat")}
    code = (realpath_template if name == "realpath" else predicate_template).__code__
    function.__code__ = code.replace(
        co_name=name,
        co_consts=tuple(values.get(constant, constant) for constant in code.co_consts),
        co_varnames=(function.__code__.co_varnames[0], *code.co_varnames[1:]),
    )


def install(umask: Callable[..., int]) -> None:
    # A function's hash changes when it is hooked, so the sets that have it are filled again.
    sets = (os.supports_dir_fd, os.supports_effective_ids, os.supports_fd, os.supports_follow_symlinks)
    members = [list(functions) for functions in sets]
    replacements = {(posix, name): getattr(Calls, name) for name in OS_METHODS}
    replacements |= {(posix, name): function for name, function in [*OS_OTHERS.items(), ("umask", umask)]}
    replacements |= {(fcntl, name): getattr(Calls, name) for name in ("fcntl", "flock", "ioctl", "lockf")}
    for key, replacement in replacements.items():
        if key in BUILTINS:
            _native.hook(BUILTINS[key], replacement)
    for functions, former in zip(sets, members, strict=True):
        functions.clear()
        functions.update(former)
    _native.hook_file_io(FILE_IO, Calls._file_io)
    for name, function in PATH_FUNCTIONS.items():
        add_shortcut(name, function)
