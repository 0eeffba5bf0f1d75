"""Picks short runs of random calls on locks, pipes, watches, ACLs and flags. `scene_KIND` makes one of that kind."""

import contextlib
import fcntl
import os
import stat

from calls.watches import KINDS
from process import Process
from writer import LETTERS, MODES, Writer

LOCKABLE = ["/a", "/a", "/a", "/b"]
FIFOS = ["/d", "/d", "/e"]
WATCHERS = ["w1", "w1", "w2"]
USERS = ["0 0", "0 0", "1000 1000", "1001 1001", "1001 1001 1000", "1002 1000", "1002 1002 1000,1001"]
IDS = [0, 1000, 1001, 1002]
LAST_BYTE = 2**63 - 1
# Around a page, which is also the largest atomic write, and around a pipe's capacity.
SIZES = [0, 1, 1, 7, 100, 100, 2048, 3000, 4000, 4095, 4096, 4097, 5000, 8192, 9000, 30000, 61440, 65535, 65536, 70000]


class Scenes(Writer):
    def scene(self, kind: str) -> list[str]:
        lines: str | list[str] = getattr(self, "scene_" + kind, lambda: self.line(kind))()
        return [lines] if isinstance(lines, str) else lines

    def some(self, **odds: float) -> list[str]:
        return [word for word, chance in odds.items() if self.chance() < chance]

    def files(self) -> list[str]:
        return [name for name in self.handles() if name not in WATCHERS]

    def handle(self) -> str:
        """Seldom a pipe, since most calls on files mean nothing there, and never a watcher."""
        regular = [name for name in self.handles(stat.S_ISREG) if name not in WATCHERS]
        return self.pick((self.chance() < 0.9 and regular) or self.files())

    def long_text(self) -> str:
        return f"{self.text()}*{self.pick(SIZES)}"

    def sizes(self, choices: list[int]) -> str:
        return ",".join(str(self.pick(choices)) for _ in range(self.random.randint(1, 4)))

    # Locks

    def scene_open_lockable(self) -> str:
        path = self.pick(LOCKABLE) if self.chance() < 0.9 else self.path()
        how = self.pick(["RDWR|CREAT 666"] * 12 + ["RDONLY", "RDONLY", "WRONLY", "PATH"])
        return f"open {self.slot()} {path} {how}"

    def lock_range(self) -> str:
        if self.chance() < 0.04:
            starts, lengths = [-1, 0, 3, LAST_BYTE - 1, LAST_BYTE], [-5, -1, 0, 1, 2, LAST_BYTE]
            return f"{self.pick(starts)} {self.pick(lengths)}"
        return f"{self.random.randint(0, 12)} {self.pick([0, 1, 1, 1, 2, 2, 3, 4, 6, 10, -2])}"

    def lock_line(self, call: str, kinds: list[str]) -> str:
        return f"{call} {self.handle()} {self.pick(kinds)} {self.lock_range()}{self.maybe(0.3, 'OFD')}"

    def scene_flock(self) -> str:
        return f"flock {self.handle()} {self.pick(['SH', 'SH', 'EX', 'EX', 'UN'])}{self.maybe(0.6, 'NB')}"

    def scene_setlk(self) -> str:
        return self.lock_line("setlk", ["RD", "WR", "UN"])

    def scene_setlkw(self) -> str:
        return self.lock_line("setlkw", ["RD", "RD", "WR", "WR", "WR", "UN"])

    def scene_getlk(self) -> str:
        return self.lock_line("getlk", ["RD", "WR", "WR"])

    # Pipes

    def pipe_slot(self) -> str:
        return f"p{self.random.randint(1, 5)}"

    def end(self, unwanted_access: int = -1) -> str:
        """An end of a pipe, which is usually open for what the call does."""
        ends = self.handles(stat.S_ISFIFO)
        fit = [end for end in ends if access_mode(self.process.handles[end]) != unwanted_access]
        return self.pick(fit if self.chance() < 0.95 else ends)

    def scene_pipe(self) -> str:
        flags = "|".join(self.some(NONBLOCK=0.5, DIRECT=0.25, CLOEXEC=0.1, APPEND=0.02))
        return f"pipe {' '.join(self.random.sample(['p1', 'p2', 'p3', 'p4', 'p5'], 2))} {flags}".strip()

    def scene_mkfifo(self) -> str:
        return f"mkfifo {self.pick([*FIFOS, self.at('new')])} {self.pick(['666', '666', self.pick(MODES)])}"

    def scene_open_fifo(self) -> str:
        if not os.path.lexists(path := self.pick(FIFOS)):
            return f"mkfifo {path} 666"
        flags = [self.pick(["RDONLY", "RDONLY", "WRONLY", "WRONLY", "RDWR"])]
        flags += self.some(NONBLOCK=0.55, TRUNC=0.05, APPEND=0.05, DIRECT=0.03, PATH=0.02)
        return f"open {self.pipe_slot()} {path} {'|'.join(flags)}"

    def scene_close_pipe(self) -> str:
        return f"close {self.end()}"

    def scene_dup_pipe(self) -> str:
        return f"dup {self.pipe_slot()} {self.end()}"

    def scene_fill(self) -> str:
        if self.chance() < 0.15:
            return f"writev {self.end(os.O_RDONLY)} " + " ".join(self.long_text() for _ in range(self.pick([1, 2, 3])))
        return f"write {self.end(os.O_RDONLY)} {self.long_text()}"

    def scene_drain(self) -> str:
        if self.chance() < 0.15:
            return f"readv {self.end(os.O_WRONLY)} {self.sizes(SIZES)} SUM"
        size = self.pick(SIZES)
        return f"read {self.end(os.O_WRONLY)} {size}" + (" SUM" if size > 20 else "")

    def scene_poll(self) -> str:
        names = [self.end() if self.chance() < 0.9 else self.handle() for _ in range(self.pick([1, 1, 2, 3]))]
        requests = (f"{name} {self.pick(['IN', 'IN', 'OUT', 'IN|OUT', '-'])}" for name in names)
        return f"poll {' '.join(requests)}{self.maybe(0.35, 'WAIT')}"

    def scene_fionread(self) -> str:
        return f"fionread {self.end()}"

    def scene_pipe_size(self) -> str:
        name = self.end() if self.chance() < 0.95 else self.handle()
        size = self.pick([0, 1, 4096, 4096, 4097, 8192, 8192, 12288, 16384, 65536, 100000, 1 << 20])
        return f"getpipesz {name}" if self.chance() < 0.25 else f"setpipesz {name} {size}"

    def scene_pipe_flags(self) -> list[str]:
        name, flags = self.end(), self.some(NONBLOCK=0.6, DIRECT=0.3, APPEND=0.1, ASYNC=0.05)
        return [f"setfl {name} {'|'.join(flags) or '-'}", f"getfl {name}"][self.pick([0, 0, 0, 1]) :]

    def scene_misuse_pipe(self) -> str:
        calls = ["fstat {}", "fstat {}", "seek {} 0 CUR", "pread {} 1 0", 'pwrite {} "x" 0', "ftruncate {} 0"]
        calls += ["fsync {}", "syncfs {}", "fallocate {} 0 1", "getdents {} 99", "flock {} SH NB", "blksize {}"]
        calls += ["copy_range {0} - {0} - 1", "preadv {} 1 0", "getflags {}", "fchdir {}"]
        return self.pick(calls).format(self.end())

    # Watches

    def scene_watcher(self) -> list[str]:
        name = self.pick(WATCHERS)
        return [f"events {name}", f"inotify {name} NONBLOCK"]

    def scene_watch(self) -> str:
        kinds = ["ALL_EVENTS"] if self.chance() < 0.65 else [kind for kind in KINDS.split() if self.chance() < 0.4]
        kinds += self.some(ONESHOT=0.08, MASK_ADD=0.12, MASK_CREATE=0.08, EXCL_UNLINK=0.2, ONLYDIR=0.1, DONT_FOLLOW=0.2)
        path = self.pick(["/", self.path("dir"), self.path("dir"), self.path(), self.path(), self.path()])
        return f"watch {self.pick(WATCHERS)} {path} {'|'.join(kinds) or '-'}"

    def scene_unwatch(self) -> str:
        return f"unwatch {self.pick(WATCHERS)} {self.random.randint(0, 12)}"

    def scene_events(self) -> list[str]:
        name = self.pick(WATCHERS)
        return [self.pick([f"fionread {name}", f"poll {name} IN|OUT"])] * (self.chance() < 0.1) + [f"events {name}"]

    def scene_one_time(self) -> str:
        return f"utimes {self.at()} {self.pick(['now', 400])} {self.pick(['ATIME', 'MTIME'])}"

    def scene_unmount_watched(self) -> list[str]:
        point, name = self.mount_point(), self.pick(WATCHERS)
        if point == '""':  # nothing can be added to a quoted path
            return []
        lines = [f"tmpfs {point}", f"open {self.slot()} {point}/a RDWR|CREAT 644", f"mkdir {point}/b 755"]
        lines += [f"watch {name} {point}{below} {self.pick(['ALL_EVENTS', 'OPEN'])}" for below in ("", "/a", "/b")]
        lines[1:] = [line for line in lines[1:] if self.chance() < 0.6]
        return [*lines, f"umount {point}{self.maybe(0.3, 'DETACH')}", f"events {name}"]

    def scene_tmpfile(self) -> list[str]:
        name, how = self.slot(), "|".join(["RDWR|TMPFILE", *self.some(EXCL=0.2)])
        lines = [f"open {name} {self.at('dir')} {how} {self.pick(MODES)}", f"fstat {name}"]
        # Others may link by a handle only while their credentials are those of the open.
        return lines + [f'link @{name} "" {self.path("new")} EMPTY_PATH'] * (os.geteuid() == 0 and self.chance() < 0.5)

    # ACLs

    def acl(self) -> str:
        def named(letter: str) -> list[str]:
            return [f"{letter}:{number}" for number in IDS if self.chance() < 0.25]

        users, groups = (named("u"), named("g")) if self.chance() < 0.85 else ([], [])
        mask = ["m:"] * bool(users or groups or self.chance() < 0.4)
        entries = ["u:", *users, "g:", *groups, *mask, "o:"]
        if self.chance() < 0.12:
            first, second = (self.random.randrange(len(entries)) for _ in range(2))
            match self.pick(["drop", "repeat", "swap", "nobody", "empty"]):
                case "drop":
                    del entries[first]
                case "repeat":
                    entries.insert(first, entries[first])
                case "swap":
                    entries[first], entries[second] = entries[second], entries[first]
                case "nobody":
                    entries.insert(1, f"u:{2**32 - 1}")
                case _:
                    return "-"
        rights = "rwx rwx rwx rwx r-x r-x rw- r-- -wx -w- --x ---".split()
        return ",".join(f"{entry}:{self.pick(rights)}" for entry in entries)

    def acl_target(self) -> str:
        if self.chance() < 0.4:
            return f"{self.pick([self.path('dir')] * 5 + ['/', self.path()])} default"
        return f"{self.path()} access"

    def scene_setacl(self) -> str:
        return f"setacl {self.acl_target()} {self.acl()}"

    def scene_getacl(self) -> list[str]:
        target = self.acl_target()
        return [f"getacl {target}", f"stat {target.split()[0]}"]

    def scene_removeacl(self) -> str:
        path, which = self.acl_target().split()
        return f"removexattr {path} system.posix_acl_{which}"

    def scene_root(self) -> str:
        return "as 0 0"

    def scene_user(self) -> str:
        return "as " + self.pick(USERS)

    def scene_check_rights(self) -> list[str]:
        path = self.path()
        return [f"access {path} {rights}" for rights in self.random.sample(["r", "w", "x", "rw", "rx", "wx"], 2)]

    # File flags

    def file_flags(self) -> str:
        return "|".join(self.some(IMMUTABLE=0.25, APPEND=0.3, NODUMP=0.25)) or "-"

    def scene_chattr(self) -> str:
        return f"chattr {self.at()} {self.file_flags()}"

    def scene_lsattr(self) -> str:
        return f"lsattr {self.at()}"

    def scene_setflags(self) -> str:
        return f"setflags {self.handle()} {self.file_flags()}"

    def scene_getflags(self) -> str:
        return f"getflags {self.handle()}"

    # The other calls on open files

    def scene_open_flagged(self) -> str:
        odds = dict(NONBLOCK=0.3, CLOEXEC=0.2, NOCTTY=0.1, LARGEFILE=0.1, ASYNC=0.1, NOATIME=0.15, SYNC=0.05)
        return self.open_line(0.25, self.some(**odds, DSYNC=0.05, DIRECT=0.05))

    def scene_getfl(self) -> str:
        return f"getfl {self.pick(self.files())}"

    def scene_setfl(self) -> list[str]:
        flags = self.some(APPEND=0.4, NONBLOCK=0.3, NOATIME=0.2, ASYNC=0.1, DIRECT=0.05, RDWR=0.1, TRUNC=0.1, SYNC=0.1)
        name = self.handle()
        return [f"setfl {name} {'|'.join(flags) or '-'}", f"getfl {name}"]

    def scene_vectored(self) -> str:
        name, sizes = self.handle(), self.sizes([0, 1, 2, 5, 9])
        data = " ".join(self.pick([self.text(), self.text(), '""']) for _ in range(self.random.randint(1, 4)))
        at = self.offset() if self.chance() < 0.97 else -1
        reads = [f"readv {name} {sizes}", f"preadv {name} {sizes} {at}"]
        return self.pick([*reads, f"writev {name} {data}", f"pwritev {name} {data} {at}"])

    def scene_long_io(self) -> str:
        name = self.handle()
        return self.pick([f"pwrite {name} {self.long_text()} {self.offset()}", f"pread {name} 200000 0 SUM"])

    def scene_fallocate(self) -> list[str]:
        name, length = self.handle(), self.pick([0, 1, 5, 5, 4096, 9000, -1])
        mode = self.maybe(0.6, "KEEP_SIZE", "PUNCH_HOLE")
        return [f"fallocate {name} {self.offset()} {length}{mode}", f"fstat {name}"]

    def scene_copy_range(self) -> list[str]:
        source, target = self.handle(), self.handle()
        start, at = self.pick(["-", 0, 0, 1, self.offset()]), self.pick(["-", self.offset()])
        line = f"copy_range {source} {start} {target} {at} {self.pick([0, 1, 3, 8, 5000, 100000])}"
        return [line, f"pread {target} 200000 0 SUM"]

    def scene_getdents(self) -> list[str]:
        """Only `.` and `..` have a fixed place, so a listing that is read in parts is only counted."""
        name, other = self.slot(), self.slot()
        lines = [f"open {name} {self.path('dir')} RDONLY|DIRECTORY", f"dup {other} {name}"]
        for _ in range(self.random.randint(1, 2)):
            sizes = self.pick([[4096], [24, 24, 4096], [48, 4096], [10, 24, 4096], [72, 24, 48, 4096]])
            suffix = " COUNT" if sizes[0] > 48 and len(sizes) > 1 else ""
            lines += [f"getdents {self.pick([name, other])} {size}{suffix}" for size in [*sizes, 4096]]
            lines.append(self.pick([f"mkdir @{name} {self.pick(LETTERS)} 755", f"unlink @{name} {self.pick(LETTERS)}"]))
            lines.append(f"seek {other} 0 SET")
        return lines

    def scene_sync(self) -> str:
        return f"{self.pick(['fsync', 'syncfs'])} {self.handle()}"

    def scene_fionread_file(self) -> str:
        return f"fionread {self.handle()}"

    def scene_statfs(self) -> str:
        return f"statfs {self.path()}"

    def scene_blksize(self) -> str:
        return f"blksize {self.handle()}"


def access_mode(fd: int) -> int:
    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE


def propose(process: Process, kind: str, seed: str, uses_handles: bool) -> list[str]:
    """A scene for the task that this runs as. It is empty if there is nothing suitable to aim at yet."""
    with contextlib.suppress(IndexError):
        return Scenes(process, seed, uses_handles).scene(kind)
    return []
