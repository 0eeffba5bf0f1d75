"""A file's attributes, extended attributes and flags."""

import ctypes
import os
import stat
import struct

from process import Arguments
from syscall import AT_SYMLINK_NOFOLLOW, call
from words import escape, flag_bits, flag_names, listing, quote

KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link", stat.S_IFSOCK: "sock", stat.S_IFIFO: "fifo"}
SET_BY_SCRIPT = 1_000_000  # a modification time below this came from `utimes`
UTIME_NOW, UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
FS_IOC_GETFLAGS, FS_IOC_SETFLAGS = 0x80086601, 0x40086602
FILE_FLAGS = dict(IMMUTABLE=0x10, APPEND=0x20, NODUMP=0x40)  # as the ioctls and `statx` number them
FILE_XFLAGS = dict(IMMUTABLE=0x8, APPEND=0x10, NODUMP=0x80)  # as `file_setattr` does


def describe(s: os.stat_result) -> str:
    words = [KINDS[stat.S_IFMT(s.st_mode)], f"{stat.S_IMODE(s.st_mode):o}", f"{s.st_uid}:{s.st_gid}"]
    if not stat.S_ISDIR(s.st_mode):
        words += [f"nlink={s.st_nlink}", f"size={s.st_size}"]
    if s.st_mtime < SET_BY_SCRIPT:
        words.append(f"mtime={int(s.st_mtime)}")
    return " ".join(words)


def status(a: Arguments, follow: bool) -> os.stat_result:
    start, path = a.at()
    return os.stat(path, dir_fd=start, follow_symlinks=follow)


def do_stat(a: Arguments) -> str:
    return describe(status(a, True))


def do_lstat(a: Arguments) -> str:
    return describe(status(a, False))


def do_fstat(a: Arguments) -> str:
    return describe(os.fstat(a.fd()))


def do_same(a: Arguments) -> str:
    return "yes" if os.path.samestat(status(a, False), status(a, False)) else "no"


def do_blksize(a: Arguments) -> int:
    return os.fstat(a.fd()).st_blksize


def do_statfs(a: Arguments) -> str:
    words = (ctypes.c_long * 15)()
    call("statfs", a.data(), words)
    return f"type={words[0]:#x}"


def do_access(a: Arguments) -> None:
    call("faccessat", *a.at(), sum({"f": 0, "r": 4, "w": 2, "x": 1}[c] for c in a.word()))


def do_chmod(a: Arguments) -> None:
    call("fchmodat", *a.at(), a.mode())


def do_chown(a: Arguments) -> None:
    call("fchownat", *a.at(), a.number(), a.number(), 0)


def do_lchown(a: Arguments) -> None:
    call("fchownat", *a.at(), a.number(), a.number(), AT_SYMLINK_NOFOLLOW)


def do_utimes(a: Arguments) -> None:
    where, when = a.at(), a.word()
    time, omit = (0, UTIME_NOW) if when == "now" else (int(when), 0), (0, UTIME_OMIT)
    times = {"": time + time, "ATIME": time + omit, "MTIME": omit + time}[a.word()]
    call("utimensat", *where, (ctypes.c_long * 4)(*times), 0)


def do_truncate(a: Arguments) -> None:
    call("truncate", a.data(), a.number())


def do_setxattr(a: Arguments) -> None:
    os.setxattr(a.data(), a.data(), a.data(), {"": 0, "CREATE": 1, "REPLACE": 2}[a.word()])


def do_getxattr(a: Arguments) -> str:
    return escape(os.getxattr(a.data(), a.data()))


def do_listxattr(a: Arguments) -> str:
    return listing(map(quote, sorted(map(os.fsencode, os.listxattr(a.data())))))


def do_removexattr(a: Arguments) -> None:
    os.removexattr(a.data(), a.data())


def file_flags(start: int, path: bytes) -> str:
    words = (ctypes.c_uint64 * 32)()
    call("statx", start, path, 0, 0, words)
    return flag_names(FILE_FLAGS, words[1] & sum(FILE_FLAGS.values()))


def set_file_flags(start: int, path: bytes, flags: str) -> None:
    # Not the ioctl, whose open would need permission, cause events and end POSIX locks.
    call("file_setattr", start, path, struct.pack("Q16x", flag_bits(FILE_XFLAGS, flags)), 24, 0)


def do_lsattr(a: Arguments) -> str:
    return file_flags(*a.at())


def do_chattr(a: Arguments) -> None:
    set_file_flags(*a.at(), a.word())


def do_getflags(a: Arguments) -> str:
    flags = ctypes.c_int()
    call("ioctl", a.fd(), FS_IOC_GETFLAGS, ctypes.byref(flags))
    return flag_names(FILE_FLAGS, flags.value & sum(FILE_FLAGS.values()))


def do_setflags(a: Arguments) -> None:
    call("ioctl", a.fd(), FS_IOC_SETFLAGS, ctypes.byref(ctypes.c_int(a.flags(FILE_FLAGS))))
