"""Records a script of several processes whose calls may block, and keeps to outcomes that Linux determines."""

import random
from typing import TextIO

import contention
from calls.watches import sort_by_watch
from contention import Claim
from disputes import is_disputed, losing_last_name, truncates_a_hole_to_its_size, uses_lost_name
from kernel import Kernel
from process import Process
from profiles import EXTENDED
from scenes import FIFOS, LOCKABLE, WATCHERS, propose
from words import listing

CHILDREN = ["second", "third", "fourth"]


def is_idle_truncation(_: Process, line: str) -> bool:
    return truncates_a_hole_to_its_size(line)


class Director:
    def __init__(self, kernel: Kernel, profile: str, seed: int, detaches: bool, out: TextIO) -> None:
        self.kernel, self.profile, self.detaches, self.out = kernel, profile, detaches, out
        self.weights = EXTENDED[profile]
        self.random = random.Random(f"{profile}{seed}")
        self.waiting: dict[str, list[Claim]] = {}

    def record(self, calls: int) -> None:
        self.set_up()
        for _ in range(calls):
            kind = self.random.choices(list(self.weights), list(self.weights.values()))[0]
            if turn := getattr(self, "turn_" + kind, None):
                turn()
                continue
            if self.kernel.task in self.waiting:
                self.turn_switch()
            seed = str(self.random.random())
            for line in self.kernel.ask(self.kernel.task, propose, kind, seed, "open_dir" in self.weights):
                if self.play(line) != "ok" and line.startswith("open"):
                    break
        for task in list(self.waiting):
            self.interrupt(task)

    def set_up(self) -> None:
        lines = []
        if "watch" in self.weights:
            lines += [f"inotify {name} NONBLOCK" for name in sorted(set(WATCHERS))]
            lines.append(f"watch {WATCHERS[0]} / ALL_EVENTS")
        if "setlk" in self.weights:
            lines += [f"open h{n} {path} RDWR|CREAT 666" for n, path in enumerate(LOCKABLE[-3:], 1)]
        if "mkfifo" in self.weights:
            lines += ["umask 000", *(f"mkfifo {path} 666" for path in sorted(set(FIFOS))), "pipe p1 p2"]
        if "fork" in self.weights:
            lines += [f"fork {name}" for name in CHILDREN[:2]]
        if "user" in self.weights:
            lines.append("chmod / 777")
        for line in lines:
            self.emit(line)

    def write(self, line: str, result: str) -> None:
        self.out.write(f"{line} => {result}\n")

    def emit(self, line: str) -> str:
        result = self.kernel.run(line)
        self.write(line, result)
        return result

    def handles(self) -> list[str]:
        return self.kernel.ask(self.kernel.task, Process.handle_names)

    def play(self, line: str) -> str | None:
        """Make a call and record it, unless its outcome is open."""
        kernel, task, (call, *words) = self.kernel, self.kernel.task, line.split()
        if line.endswith("DETACH") and not self.detaches:
            return None
        if task in self.waiting:
            self.interrupt(task)
        if self.waiting and call in ("open", "dup", "pipe"):
            # A call that also closes a file takes two steps, and a waiter could wake between them.
            for name in sorted(set(words[: 1 + (call == "pipe")]) & set(self.handles())):
                self.play(f"close {name}")
        if call in ("setlkw", "getlk") and not self.settle_blockers(line):
            return None
        # When a waiter notices new flags depends on when it happens to be woken.
        if call == "setfl" and self.has_rival(kernel.ask(task, contention.wanted, line)):
            return None
        if call in ("unlink", "rename") and "watch" in self.weights and self.removes_held_file(line):
            return None
        is_idle = call == "truncate" and kernel.ask(task, is_idle_truncation, line)
        handles = self.handles() if call == "open" and "open_scoped" in self.weights else []
        result = kernel.run(line)
        if is_disputed(self.profile, line, result):  # at most it was an open, and closed its old handle
            for name in set(handles) - set(self.handles()):
                self.write(f"close {name}", "ok")
            return None
        if call == "events" and result.count(":UNMOUNT") > 1:  # the order of a filesystem's inodes is its own
            line, result = line + " SORTED", listing(sort_by_watch(result[1:-1].split()))
        self.write(line, result)
        self.collect_woken()
        if result == "blocked":
            self.add_waiter(task, kernel.ask(task, contention.wanted, line))
        if is_idle and result == "ok":  # so that all agree on the time again
            self.emit(f"utimes {words[0]} now")
        if line.startswith("open t ") and result == "ok":
            self.play("close t")
        return result

    def removes_held_file(self, line: str) -> bool:
        """Whether a call takes the last name of a file that is in use by a name that it lost earlier.

        Linux 6.18 then sends `DELETE_SELF` at once, and 7.3 only when that use ends.
        """
        file = self.kernel.ask(self.kernel.task, losing_last_name, line)
        return file is not None and any(self.kernel.ask(task, uses_lost_name, file) for task in self.kernel.processes)

    def has_rival(self, claims: list[Claim]) -> bool:
        others = [claim for wanted in self.waiting.values() for claim in wanted]
        return any(claim.conflicts_with(other) for claim in claims for other in others)

    def settle_blockers(self, line: str) -> bool:
        """Whether a request has at most one owner in its way. If it may wait, so must every other waiter."""
        claims, waits = self.kernel.ask(self.kernel.task, contention.wanted, line), line.startswith("setlkw")
        locks = [lock for task in self.kernel.processes for lock in self.kernel.ask(task, contention.held)]
        if any(contention.has_several_blockers(claim, locks) for claim in claims):
            return False
        for task, wanted in list(self.waiting.items()) if waits else []:
            if any(contention.has_several_blockers(claim, locks) for claim in wanted):
                self.interrupt(task)
        return True

    def add_waiter(self, task: str, claims: list[Claim]) -> None:
        has_rival = self.has_rival(claims)
        self.waiting[task] = claims
        # The events of a pipe's waiter would race with those of the call that wakes it.
        has_events = "watch" in self.weights and any(claim.kind == "pipe" for claim in claims)
        may_hide_ring = contention.may_hide_ring([claim for wanted in self.waiting.values() for claim in wanted])
        if has_rival or has_events or may_hide_ring or not claims or len(self.waiting) == len(self.kernel.processes):
            self.interrupt(task)

    def collect_woken(self) -> None:
        for task in list(self.waiting):
            if task in self.kernel.results:
                del self.waiting[task]
                self.emit(f"wait {task}")

    def interrupt(self, task: str) -> None:
        if self.waiting.pop(task, None) is not None:
            self.emit(f"interrupt {task}")
            self.collect_woken()

    def free_tasks(self) -> list[str]:
        return [task for task in self.kernel.processes if task not in self.waiting]

    def turn_switch(self) -> None:
        if others := [task for task in self.free_tasks() if task != self.kernel.task]:
            self.emit(f"task {self.random.choice(others)}")

    def turn_fork(self) -> None:
        if unused := [name for name in CHILDREN if name not in self.kernel.processes]:
            self.emit(f"fork {unused[0]}")

    def turn_exit(self) -> None:
        # It closes several files, and a waiter could wake between two of them.
        children = [task for task in self.kernel.processes if task in CHILDREN and task != self.kernel.task]
        if children and not self.waiting:
            self.emit(f"exit {self.random.choice(children)}")

    def turn_wait(self) -> None:
        if self.waiting:
            self.emit(f"wait {self.random.choice(list(self.waiting))}")

    def turn_interrupt(self) -> None:
        if self.waiting:
            self.interrupt(self.random.choice(list(self.waiting)))

    def turn_cross_locks(self) -> None:
        """Each of some processes takes a byte and then waits for the next one's, which chance seldom arranges."""
        tasks = self.free_tasks()
        ring = self.random.sample(tasks, self.random.randint(min(2, len(tasks)), len(tasks)))
        paths = [self.random.choice(LOCKABLE) for _ in ring]
        for step, call in enumerate(["setlk", "setlkw"]):
            for index, task in enumerate(ring):
                byte, owner = (index + step) % len(ring), " OFD" * (self.random.random() < 0.08)
                self.emit(f"task {task}")
                if step == 0 or paths[byte] != paths[index]:
                    self.play(f"open h{4 + step} {paths[byte]} RDWR|CREAT 666")
                self.play(f"{call} h{4 + (paths[byte] != paths[index])} WR {20 + byte} 1{owner}")
