"""Picks random calls on names, files and mounts. The scripts of a seed depend on every draw made here."""

import contextlib
import os
import random
import stat
from collections.abc import Callable

from process import Process

LETTERS = "abcde"
SCOPES = "BENEATH BENEATH IN_ROOT IN_ROOT NO_SYMLINKS NO_XDEV BENEATH|NO_XDEV".split()
MODES = "755 755 777 777 700 644 666 600 711 555 444 070 007 000 1777 2775 4755 2755 6777".split()


class Writer:
    """Picks calls, aiming most of them at things that exist so that scripts get deep."""

    def __init__(self, process: Process, seed: str, uses_handles: bool) -> None:
        self.process, self.uses_handles = process, uses_handles
        self.random = random.Random(seed)
        self.pick, self.chance = self.random.choice, self.random.random
        self.seen: list[str] = []

    def wander(self, start: int | None, prefix: str, want: str) -> str:
        """A path from `start` to something that exists ("old"), a directory ("dir") or a new name ("new")."""
        path = prefix
        for _ in range(self.random.randint(0 if want == "new" else 1, 4)):
            entries = self.entries(start, path, directories=want != "old")
            if not entries:
                break
            path += self.pick(entries) + "/"
        if want == "new" or path == prefix:
            return path + self.pick(LETTERS)
        return path[:-1]

    def entries(self, start: int | None, path: str, directories: bool) -> list[str]:
        found = []
        for name in LETTERS:
            with contextlib.suppress(OSError):
                if (
                    stat.S_ISDIR(os.stat(path + name, dir_fd=start, follow_symlinks=directories).st_mode)
                    or not directories
                ):
                    found.append(name)
        return found

    def roughen(self, path: str) -> str:
        roll = self.chance()
        if roll < 0.78:
            return path
        if roll < 0.785:
            return self.pick(['""', path + "/" + "n" * 256, path + "/" + "n" * 255 + "/x"])
        if roll < 0.90:
            return path + self.pick(
                ["/", "/", "/.", "/..", "//", "/../" + self.pick(LETTERS), "/" + self.pick(LETTERS)]
            )
        parts = path.split("/")
        parts.insert(
            self.random.randint(path.startswith("/"), len(parts) - 1),
            self.pick([".", "..", "./", self.pick(LETTERS) + "/.."]),
        )
        return "/".join(parts)

    def path(self, want: str = "old", absolute: bool = False) -> str:
        want = self.pick(["old", "new", "dir"]) if self.chance() < 0.12 else want
        return self.roughen(self.wander(None, "/" if absolute or self.chance() < 0.6 else "", want))

    def at(self, want: str = "old", odds: float = 0.25) -> str:
        directories = self.handles(stat.S_ISDIR) if self.chance() < 0.93 else self.handles()
        if not (self.uses_handles and directories and self.chance() < odds):
            return self.path(want)
        name = self.pick(directories)
        return f"@{name} " + self.roughen(
            self.wander(self.process.handles[name], "/" if self.chance() < 0.05 else "", want)
        )

    def handles(self, kind: Callable[[int], bool] = lambda mode: True) -> list[str]:
        return [name for name, fd in sorted(self.process.handles.items()) if kind(os.fstat(fd).st_mode)]

    def handle(self) -> str:
        return self.pick((self.chance() < 0.9 and self.handles(stat.S_ISREG)) or self.handles())

    def slot(self) -> str:
        return f"h{self.random.randint(1, 5)}"

    def offset(self) -> int:
        return self.pick([0, 0, 1, 3, 9, 4090, 4096, 32765, 70000])

    def text(self) -> str:
        return '"' + "".join(self.random.choices("klmnopqrstuvwxyz", k=self.random.randint(1, 12))) + '"'

    def maybe(self, odds: float, *words: str) -> str:
        return " " + self.pick(words) if self.chance() < odds else ""

    def link_target(self) -> str:
        return self.pick([self.path(), self.path("dir"), self.pick(LETTERS), "..", ".", "../" + self.pick(LETTERS)])

    def open_line(self, odds: float, extra: list[str]) -> str:
        if self.chance() < 0.1:
            flags = ["PATH"] + [f for f in ("NOFOLLOW", "DIRECTORY") if self.chance() < 0.3]
        else:
            each = dict(CREAT=0.4, EXCL=0.1, TRUNC=0.12, APPEND=0.15, NOFOLLOW=0.1, DIRECTORY=0.04)
            flags = [self.pick(["RDONLY", "WRONLY", "RDWR", "RDWR"])] + [
                f for f, p in each.items() if self.chance() < p
            ]
            if "CREAT" in flags and "DIRECTORY" in flags:  # kernels disagree on this pair
                flags.remove("DIRECTORY")
        creates = "CREAT" in flags
        where = self.at("new" if creates else "old", odds)
        return f"open {self.slot()} {where} {'|'.join(flags + extra)}" + (" " + self.pick(MODES) if creates else "")

    def mount_point(self, want: str = "dir") -> str:
        """Never the task's own root, where mounting and unmounting have rules of their own."""
        path = self.path(want, absolute=True)
        with contextlib.suppress(OSError):
            if os.path.samefile(path, "/"):
                raise IndexError
        return path

    def mounted(self) -> str:
        for _ in range(12):
            path = self.mount_point()
            if os.path.ismount(path):
                break
        return path

    def listed(self) -> str:
        """A mount point from the table, which also has binds within one filesystem, and files."""
        path = self.pick(self.process.mount_table())[0].decode()
        with contextlib.suppress(OSError):
            if os.path.samefile(path, "/"):
                raise IndexError
        self.seen.append(path)
        return path

    def on_mount_point(self) -> str:
        """A call on what is, or was, a mount point in some namespace."""
        path = self.listed() if self.chance() < 0.5 else self.pick(self.seen[-8:])
        with contextlib.suppress(OSError):
            if os.path.samefile(path, "/"):
                raise IndexError
        return self.pick(
            [f"rmdir {path}", f"unlink {path}", f"rename {path} {self.path('new')}", f"rename {self.path()} {path}"]
            + [f"umount {path}", f"umount {path} DETACH", f"chdir {path}", f"move {path} {self.mount_point()}"]
            + [f"bind {path} {self.mount_point()}{self.maybe(0.5, 'REC')}"]
        )

    def pivot_root(self) -> str:
        new = self.listed() if self.chance() < 0.85 else self.wander(None, "/", "dir")
        old = self.wander(None, new + "/", "dir") if self.chance() < 0.85 else self.path("dir", absolute=True)
        return f"pivot_root {new} {old}"

    def line(self, kind: str) -> str:
        ids = [0, 1000, 1001]
        key = "user." + self.pick("xyz")
        lines: dict[str, Callable[[], str]] = {
            "mkdir": lambda: f"mkdir {self.at('new')} {self.pick(MODES)}",
            "mksock": lambda: f"mksock {self.at('new')} {self.pick(MODES)}",
            "create": lambda: f"open t {self.at('new')} WRONLY|CREAT{self.pick(['', '|EXCL'])} {self.pick(MODES)}",
            "symlink": lambda: f"symlink {self.link_target()} {self.at('new')}",
            "link": lambda: f"link {self.at()} {self.at('new')}{self.maybe(0.3, 'FOLLOW')}",
            "rename": lambda: (
                f"rename {self.at()} {self.at(self.pick(['new', 'old']))}" + self.maybe(0.3, "NOREPLACE", "EXCHANGE")
            ),
            "rmdir": lambda: f"rmdir {self.at('dir')}",
            "ls": lambda: f"ls {self.at('dir')}",
            "same": lambda: f"same {self.at()} {self.at()}",
            "realpath": lambda: f"realpath {self.path(absolute=True)}",
            "chdir": lambda: f"chdir {self.pick([self.path('dir'), self.path('dir'), '/'])}",
            "getcwd": lambda: "getcwd",
            "utimes": lambda: f"utimes {self.at()} {self.pick(['now', 100, 200, 300])}",
            "open": lambda: self.open_line(0.25, []),
            "open_dir": lambda: f"open {self.slot()} {self.at('dir')} {self.pick(['RDONLY|DIRECTORY', 'PATH'])}",
            "open_scoped": lambda: self.open_line(0.8, self.pick(SCOPES).split("|")),
            "close": lambda: f"close {self.handle()}",
            "dup": lambda: f"dup {self.slot()} {self.handle()}",
            "fstat": lambda: f"fstat {self.handle()}",
            "fchdir": lambda: f"fchdir {self.pick(self.handles())}",
            "read": lambda: f"read {self.handle()} {self.random.randint(1, 12)}",
            "pread": lambda: f"pread {self.handle()} {self.random.randint(1, 12)} {self.offset()}",
            "write": lambda: f"write {self.handle()} {self.text()}",
            "pwrite": lambda: f"pwrite {self.handle()} {self.text()} {self.offset()}",
            "seek": lambda: (
                f"seek {self.pick(self.handles(stat.S_ISREG))} {self.pick([0, 2, -2, 4094])} "
                + self.pick(["SET", "CUR", "END"])
            ),
            "ftruncate": lambda: f"ftruncate {self.handle()} {self.offset()}",
            "truncate": lambda: f"truncate {self.path()} {self.offset()}",
            "become": lambda: "as " + self.pick(["0 0", "0 0", "1000 1000", "1001 1001", "1001 1001 1000"]),
            "umask": lambda: f"umask {self.pick(['022', '000', '077'])}",
            "chmod": lambda: f"chmod {self.at()} {self.pick(MODES)}",
            "chown": lambda: (
                f"{self.pick(['chown', 'lchown'])} {self.at()} {self.pick(ids + [-1])} {self.pick(ids + [-1])}"
            ),
            "access": lambda: f"access {self.at()} {self.pick(['f', 'r', 'w', 'x', 'rw', 'rwx'])}",
            "setxattr": lambda: f"setxattr {self.path()} {key} {self.text()}{self.maybe(0.3, 'CREATE', 'REPLACE')}",
            "getxattr": lambda: f"getxattr {self.path()} {key}",
            "listxattr": lambda: f"listxattr {self.path()}",
            "removexattr": lambda: f"removexattr {self.path()} {key}",
            "tmpfs": lambda: f"tmpfs {self.mount_point()}",
            "bind": lambda: f"bind {self.path('dir', absolute=True)} {self.mount_point()}{self.maybe(0.3, 'REC')}",
            "move": lambda: f"move {self.mounted()} {self.mount_point()}",
            "remount": lambda: f"remount {self.mounted()} {self.pick(['ro', 'ro', 'rw'])}",
            "umount": lambda: f"umount {self.mounted()}{self.maybe(0.3, 'DETACH')}",
            "mounts": lambda: "mounts",
            "bind_file": lambda: f"bind {self.path(absolute=True)} {self.mount_point('old')}",
            "restrict": lambda: (
                f"remount {self.listed()} {self.pick(['ro', 'rw', 'rw'])}{self.maybe(0.6, 'NOEXEC', 'NOSYMFOLLOW')}"
            ),
            "pivot_root": self.pivot_root,
            "on_mount_point": self.on_mount_point,
            "chroot": lambda: f"chroot {self.path('dir')}",
            "task": lambda: f"task {self.pick(['main', 'second', 'third'])}",
            "unshare": lambda: "unshare",
            "give": lambda: "unshare LOCKED",
        }
        return lines.get(kind, lambda: f"{kind} {self.at()}")()
