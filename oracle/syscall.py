"""Bare system calls of x86-64 Linux. Unlike Python's, they are not made again after a signal."""

import ctypes

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

NUMBERS = dict(
    read=0, write=1, poll=7, lseek=8, ioctl=16, readv=19, writev=20, fcntl=72, flock=73, fsync=74, truncate=76,
    ftruncate=77, getcwd=79, chdir=80, fchdir=81, setgroups=116, setresuid=117, setresgid=119, statfs=137,
    pivot_root=155, prctl=157, chroot=161, mount=165, umount=166, getdents64=217, inotify_add_watch=254,
    inotify_rm_watch=255, openat=257, mkdirat=258, mknodat=259, fchownat=260, unlinkat=263, linkat=265, symlinkat=266,
    fchmodat=268, faccessat=269, unshare=272, utimensat=280, fallocate=285, pipe2=293, inotify_init1=294, preadv=295,
    pwritev=296, syncfs=306, renameat2=316, copy_file_range=326, statx=332, openat2=437, file_setattr=469,
)  # fmt: skip
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x200, 0x400, 0x1000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_MOVE, MS_REC, MS_PRIVATE = 1, 32, 0x1000, 0x2000, 0x4000, 0x40000
CLONE_FS, CLONE_NEWNS, CLONE_NEWUSER = 0x200, 0x20000, 0x10000000


def call(name: str, *args: object) -> int:
    result: int = libc.syscall(NUMBERS[name], *(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result
