"""Serving a directory of a tree at a real path, through FUSE."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from . import _native

mounts = 0
"""How many this process serves."""


@contextlib.contextmanager
def bypassed() -> Iterator[None]:
    was_bypassed = _native.bypass(True)
    try:
        yield
    finally:
        _native.bypass(was_bypassed)


def real_temp_dir() -> str:
    with bypassed():
        return tempfile.gettempdir()


@contextlib.contextmanager
def mount_point() -> Iterator[str]:
    with bypassed():
        point = os.path.realpath(tempfile.mkdtemp(prefix=_native.MOUNT_PREFIX))
    process = os.getpid()
    try:
        yield point
    finally:
        if process == os.getpid():
            with bypassed():
                os.rmdir(point)


@contextlib.contextmanager
def serving(tree: _native.Tree, directory: str, point: str) -> Iterator[None]:
    global mounts
    mounted = tree.serve(directory, point)
    mounts += 1
    try:
        yield
    finally:
        mounts -= 1
        mounted.unmount()


def close_devices() -> None:
    """If a child kept `/dev/fuse` open, its calls on the mount would wait for ever once the parent had gone."""
    if not mounts:
        return
    with bypassed():
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/self/fd/{name}") == "/dev/fuse":
                    os.close(int(name))


os.register_at_fork(after_in_child=close_devices)
