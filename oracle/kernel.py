"""A script's processes and tasks on the real kernel, confined to a tree of their own."""

import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from typing import TypeVar, cast

import calls
from blocking import ENDED, allow_interrupts
from child import Child
from process import Process
from syscall import CLONE_NEWNS, MS_MOVE, MS_PRIVATE, MS_REC, call
from words import TOKEN

T = TypeVar("T")


class Kernel:
    """This runs in the script's first process, and sends each call to the process of the present task."""

    def __init__(self, proc: int) -> None:
        self.main = Process(proc, {})
        self.task = "main"
        self.processes: dict[str, Process | Child] = {"main": self.main}  # of each task
        self.process_names = {os.getpid(): "main"}
        self.blocked: list[str] = []  # the tasks whose call has not ended
        self.results: dict[str, str] = {}  # of calls that were blocked, until the script asks for them

    def ask(self, task: str, function: Callable[..., T], *args: object) -> T:
        """Call `function(process, *args)` as `task`."""
        process = self.processes[task]
        if isinstance(process, Child):
            return cast(T, process.ask(task, function, *args))
        return process.inside(task, lambda: function(process, *args))

    def run(self, line: str) -> str:
        match TOKEN.findall(line):
            case ["task", name]:
                self.switch(name)
            case ["fork", name]:
                self.fork(name)
            case ["exit", name]:
                self.exit(name)
            case ["wait" | "interrupt" as verb, name]:
                require(name in self.blocked or name in self.results, f"task {name} is not blocked")
                if verb == "interrupt" and name in self.blocked:
                    self.ask(name, Process.interrupt, name)
                return self.collect(name)
            case _:
                require(self.task not in [*self.blocked, *self.results], f"task {self.task} is blocked")
                result = self.ask(self.task, calls.start, self.task, line, self.process_names)
                if result is None:
                    self.blocked.append(self.task)
                    return self.collect(self.task)
                self.settle()
                return result
        return "ok"

    def switch(self, name: str) -> None:
        if name not in self.processes:
            self.ask(self.task, Process.add_task, name)
            self.processes[name] = self.processes[self.task]
        self.task = name

    def fork(self, name: str) -> None:
        require(name not in self.processes, f"there is a task {name} already")
        self.processes[name] = child = Child(self.processes[self.task], self.task)
        self.process_names[child.pid] = name

    def exit(self, name: str) -> None:
        child = self.processes.get(name)
        if not isinstance(child, Child) or self.process_names[child.pid] != name:
            raise SystemExit(f"no process {name} has been forked")
        tasks = {task for task, process in self.processes.items() if process is child}
        require(tasks.isdisjoint([self.task, *self.blocked, *self.results]), f"process {name} is running or blocked")
        self.ask(name, Process.release_all)
        child.end()
        self.processes = {task: process for task, process in self.processes.items() if task not in tasks}
        self.settle()

    def collect(self, task: str) -> str:
        self.settle()
        return self.results.pop(task, "blocked")

    def settle(self) -> None:
        """Wait until no call runs. One may wake another, so several must be seen in the same sleeps twice."""
        before = None
        while self.blocked:
            rests = {task: self.ask(task, Process.rest, task) for task in self.blocked}
            for task in (task for task, rest in rests.items() if rest == ENDED):
                self.blocked.remove(task)
                self.results[task] = self.ask(task, Process.take_result, task)
            if None in rests.values():
                time.sleep(0.00005)
            elif len(rests) == 1 or rests == before:
                return
            before = rests


def require(is_met: bool, complaint: str) -> None:
    if not is_met:
        raise SystemExit(complaint)


def check_sealed() -> None:
    """Fail unless `..` from the working directory stays there even when that is outside the root."""
    os.mkdir("probe")
    os.chroot("probe")
    require(os.path.samefile(".", ".."), "cannot run inside a chroot")
    os.rmdir("probe")


def isolated(job: Callable[[Kernel], int], root: str | None = None) -> int:
    """Run `job` in a child confined to `root` (default: a fresh tmpfs) in a private mount namespace."""
    sys.stdout.flush()
    with tempfile.TemporaryDirectory() as scratch:
        if pid := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        status = 2
        try:
            call("unshare", CLONE_NEWNS)
            call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
            kernel = Kernel(os.open("/proc", os.O_RDONLY))
            if root is None:
                # On top of the namespace's root, so that no `..` or chroot leads to the machine's files.
                call("mount", b"none", scratch.encode(), b"tmpfs", 0, b"mode=755")
                os.chdir(scratch)
                call("mount", b".", b"/", None, MS_MOVE, None)
                check_sealed()
            os.chroot(root or ".")
            os.chdir("/")
            os.setgroups([])
            os.umask(0o022)
            allow_interrupts()
            status = job(kernel)
        except BaseException:  # noqa: BLE001 - the child must never return into its parent's code
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)
