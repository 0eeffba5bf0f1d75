"""The outcomes that depend on the kernel's version, its settings or its filesystem. Scripts leave them out."""

import contextlib
import os
import stat

from contention import File, identify
from process import Arguments, Process
from words import TOKEN


def is_disputed(profile: str, line: str, result: str) -> bool:
    """Whether a call has failed for a reason that depends on the kernel, or on how it is set up."""
    if line.startswith("rename") and "/ " in line + " " and result in ("ENOTEMPTY", "EINVAL"):
        return True  # kernels after 6.18 put these before a trailing slash's ENOTDIR
    if profile == "locked" and result == "EACCES":
        return True  # some refuse to show, even through an older handle, what a locked mount hides
    if line == "unshare LOCKED" and result == "EPERM":
        return True  # a mount on the root makes it count as a chroot
    return result == "EAGAIN" and line.startswith("open")


def truncates_a_hole_to_its_size(line: str) -> bool:
    """Whether a call leaves times that depend on the filesystem: on whether such a file has a block."""
    match line.split():
        case ["truncate", path, size]:
            with contextlib.suppress(OSError):
                found = os.stat(path)
                return found.st_size == int(size) > 0 and found.st_blocks == 0
    return False


def losing_last_name(process: Process, line: str) -> File | None:
    """The file whose last name an `unlink` or a `rename` would remove."""
    name, *rest = TOKEN.findall(line)
    a = Arguments(process, rest, {})
    start, path = [a.at() for _ in range(1 + (name == "rename"))][-1]
    with contextlib.suppress(OSError):
        found = os.lstat(path, dir_fd=start)
        if found.st_nlink == 1 and not stat.S_ISDIR(found.st_mode):
            return identify(found)
    return None


def uses_lost_name(process: Process, file: File) -> bool:
    """Whether a handle, or perhaps a mount, holds `file` by a name that has been removed."""
    own = [fd for fd in process.handles.values() if identify(os.fstat(fd)) == file]
    is_open = any(os.readlink(str(fd), dir_fd=process.own_fds).endswith(" (deleted)") for fd in own)
    return is_open or any(root.endswith(b"//deleted") for _, root, _ in process.mount_table())
