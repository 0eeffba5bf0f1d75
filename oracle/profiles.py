"""Each profile's kinds of call, and their weights. Changing a profile changes the script of each of its seeds."""

NAMES = dict(mkdir=9, create=7, symlink=5, link=3, rename=9, unlink=4, rmdir=4, mksock=0.3, stat=6, lstat=6,
             same=1, readlink=2, realpath=2, ls=3, chdir=1.5, getcwd=1, utimes=2)  # fmt: skip
FILES = dict(open=10, close=2, dup=1, read=4, write=5, pread=3, pwrite=3, seek=2, ftruncate=1.5, truncate=1.5, fstat=3)
PERMS = dict(become=4, umask=0.7, chmod=8, chown=4, access=4)
AT = dict(open_dir=6, open_scoped=12, fchdir=0.7)
XATTR = dict(setxattr=8, getxattr=5, listxattr=3, removexattr=3)
MOUNTS = dict(tmpfs=4, bind=4, move=1.5, remount=2, umount=5)
TABLE = dict(mounts=3, bind_file=1.5, restrict=1.5, pivot_root=2.5, on_mount_point=5, access=3, chroot=0.1)
TASKS = dict(task=5, unshare=1.2)
# Each of these kinds is one line from `writer.py`.
BASIC = {
    "names": NAMES,
    "files": NAMES | FILES,
    "perms": NAMES | FILES | PERMS,
    "at": NAMES | FILES | AT,
    "xattr": NAMES | PERMS | XATTR,
    "mounts": NAMES | FILES | AT | MOUNTS,
    "all": NAMES | FILES | PERMS | AT | XATTR | MOUNTS,
    "namespaces": NAMES | FILES | AT | MOUNTS | TABLE | TASKS,
    # Linux lets only a process with one thread enter a user namespace, and not from a chroot.
    "locked": NAMES | FILES | AT | MOUNTS | TABLE | dict(chroot=0, give=0.8, unshare=0.4),
}

# These add the scenes of `scenes.py`, and the turns that `director.py` takes itself.
FEW_NAMES = dict(mkdir=0.5, link=0.5, rename=1, unlink=0.5, symlink=0.3, lstat=0.3)
PROCESSES = dict(switch=14, fork=1, exit=0.5, wait=2, interrupt=1.5)
LOCKS = dict(open_lockable=7, close=2.5, dup=1.5, flock=10, setlk=20, setlkw=10, getlk=14, cross_locks=2)
PIPES = dict(pipe=2, mkfifo=0.7, open_fifo=7, close_pipe=4, dup_pipe=1, fill=18, drain=13, poll=6, fionread=4,
             pipe_size=4, pipe_flags=3, misuse_pipe=3)  # fmt: skip
# Each `getdents` is an event, and nothing says how many of them an `ls` makes.
WATCH = dict(watch=14, unwatch=1, events=16, watcher=0.5, one_time=2, root=2, ls=0)
ACLS = dict(setacl=22, getacl=10, removeacl=2, listxattr=1, check_rights=10, user=8, root=5, umask=1.5, chmod=6,
            chown=3)  # fmt: skip
FLAGS = dict(chattr=12, setflags=4, lsattr=3, getflags=1.5, setfl=3, open_flagged=5, root=3)
IO = dict(open_flagged=8, getfl=4, setfl=4, vectored=10, long_io=3, fallocate=4, copy_range=8, getdents=4, sync=1,
          fionread_file=1)  # fmt: skip
FILESYSTEMS = dict(statfs=1, blksize=1, unmount_watched=1.5)
EXTENDED = {
    "locks": FEW_NAMES | PROCESSES | LOCKS | dict(write=0.5, ftruncate=0.3, realpath=0.3, ls=0.3, truncate=0.3),
    "pipes": FEW_NAMES | PROCESSES | PIPES | dict(become=0.7, chmod=0.3, utimes=0.5),
    "watch": NAMES | FILES | AT | XATTR | WATCH | {k: w / 3 for k, w in (PERMS | IO).items()} | dict(tmpfile=1),
    "acls": NAMES | FILES | ACLS | dict(setxattr=1, getxattr=1, tmpfile=1),
    "flags": NAMES | FILES | PERMS | XATTR | IO | FLAGS | dict(one_time=1, tmpfile=1),
    "io": NAMES | FILES | IO | dict(become=1, chmod=1),
    "mixed": NAMES | FILES | PERMS | AT | XATTR | MOUNTS | PROCESSES | IO | FILESYSTEMS | WATCH
    | {k: w / 2 for k, w in (LOCKS | PIPES | ACLS | FLAGS).items()} | dict(tmpfile=1),
}  # fmt: skip
PROFILES = BASIC | EXTENDED
