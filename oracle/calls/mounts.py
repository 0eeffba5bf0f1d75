"""Mounts and namespaces."""

import errno
import os

from process import Arguments
from syscall import CLONE_NEWNS, CLONE_NEWUSER, MS_BIND, MS_MOVE, MS_RDONLY, MS_REC, MS_REMOUNT, call
from words import listing, quote

RESTRICTIONS = {"": 0, "NOEXEC": 8, "NOSYMFOLLOW": 256}
MNT_DETACH, PR_SET_DUMPABLE = 2, 4


def do_tmpfs(a: Arguments) -> None:
    call("mount", b"none", a.data(), b"tmpfs", 0, b"mode=755,uid=0,gid=0")


def do_bind(a: Arguments) -> None:
    call("mount", a.data(), a.data(), None, MS_BIND | (MS_REC if a.word() == "REC" else 0), None)


def do_move(a: Arguments) -> None:
    call("mount", a.data(), a.data(), None, MS_MOVE, None)


def do_remount(a: Arguments) -> None:
    path, flags = a.data(), {"ro": MS_RDONLY, "rw": 0}[a.word()] | RESTRICTIONS[a.word()]
    call("mount", None, path, None, MS_REMOUNT | MS_BIND | flags, None)


def do_umount(a: Arguments) -> None:
    call("umount", a.data(), {"": 0, "DETACH": MNT_DETACH}[a.word()])


def do_pivot_root(a: Arguments) -> None:
    call("pivot_root", a.data(), a.data())


def do_mounts(a: Arguments) -> str:
    return listing(sorted(f"{quote(at)}={quote(root)}:{o}" for at, root, o in a.process.mount_table()))


def do_unshare(a: Arguments) -> None:
    if not {"": False, "LOCKED": True}[a.word()]:
        call("unshare", CLONE_NEWNS)
    elif os.geteuid() != 0:
        raise PermissionError(errno.EPERM, "unshare")
    else:
        enter_user_namespace(a.process.proc)


def enter_user_namespace(proc: int) -> None:
    """Linux locks the mounts that it copies for a new user namespace. Here every id stays as it is."""
    call("prctl", PR_SET_DUMPABLE, 1)
    (ready, signal), own = os.pipe(), os.open("self", os.O_RDONLY, dir_fd=proc)
    if (mapper := os.fork()) == 0:  # only a process that stays outside may write the maps
        try:
            os.read(ready, 1)
            for name in ("uid_map", "gid_map"):
                os.write(os.open(name, os.O_WRONLY, dir_fd=own), b"0 0 65536")
        finally:
            os._exit(0)
    try:
        call("unshare", CLONE_NEWUSER | CLONE_NEWNS)
        call("chdir", b"/")
    finally:
        os.write(signal, b".")
        os.waitpid(mapper, 0)
        for fd in (ready, signal, own):
            os.close(fd)
