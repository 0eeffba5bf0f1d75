"""Times patched calls beside the kernel's tmpfs, and beside pyfakefs if that is installed."""

import contextlib
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import lightfoot_fs

Context = Callable[[], contextlib.AbstractContextManager[Any]]


def microseconds(call: Callable[[], object], seconds: float = 0.03) -> float:
    count = 1
    while True:
        start = time.perf_counter()
        for _ in range(count):
            call()
        if (taken := time.perf_counter() - start) >= seconds:
            return taken / count * 1e6
        count *= 2


def workloads(top: str) -> dict[str, Callable[[], object]]:
    os.makedirs(f"{top}/a/b/c")
    path = f"{top}/a/b/c/file.txt"

    def write() -> None:
        with open(path, "w", encoding="utf-8") as file:
            file.write("hello\n")

    def tree() -> None:
        for number in range(100):
            os.makedirs(f"{top}/tree/{number % 10}", exist_ok=True)
            with open(f"{top}/tree/{number % 10}/{number}.txt", "w", encoding="utf-8") as file:
                file.write("hello\n")
        shutil.copytree(f"{top}/tree", f"{top}/copy")
        assert sum(len(files) for _, _, files in os.walk(f"{top}/copy")) == 100
        shutil.rmtree(f"{top}/tree")
        shutil.rmtree(f"{top}/copy")

    write()
    return {
        "os.stat": lambda: os.stat(path),
        "os.path.exists": lambda: os.path.exists(path),
        "os.path.realpath": lambda: os.path.realpath(path),
        "open, write and close": write,
        "100 files": tree,
    }


def measure(system: str) -> dict[str, float]:
    contexts: dict[str, Context] = {
        "kernel": contextlib.nullcontext,
        "machine": lightfoot_fs.patch,
        "empty": lambda: lightfoot_fs.patch(lightfoot_fs.empty()),
        "tmpfs": lambda: lightfoot_fs.patch(lightfoot_fs.tmpfs()),
        "pyfakefs": lambda: importlib.import_module("pyfakefs.fake_filesystem_unittest").Patcher(),
    }

    def start_and_end() -> None:
        with contexts[system]():
            pass

    with tempfile.TemporaryDirectory(dir="/dev/shm") as top, contexts[system]():
        times = {name: microseconds(call) for name, call in workloads(top).items()}
    return times | {"start and end": microseconds(start_and_end)}


def gain() -> float:
    """The rate of `os.stat` on two threads over that on one."""

    def rate(count: int) -> float:
        def work(path: str) -> None:
            stat = os.stat
            for _ in range(300_000):
                stat(path)

        threads = [threading.Thread(target=work, args=[f"/usr/{name}"]) for name in ("lib", "bin")[:count]]
        start = time.perf_counter()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return count / (time.perf_counter() - start)

    with lightfoot_fs.patch():
        return statistics.median(rate(2) / rate(1) for _ in range(7))


def main() -> None:
    if len(sys.argv) > 1:
        print(*(f"{name}={value}" for name, value in measure(sys.argv[1]).items()), sep="\n")
        return
    # Each system has processes of its own, so that the kernel's never has a hook. They take turns.
    systems = ["kernel", "machine", "empty", "tmpfs", *(["pyfakefs"] if importlib.util.find_spec("pyfakefs") else [])]
    times: dict[str, dict[str, list[float]]] = {}
    for system in systems * 5:
        for line in subprocess.check_output([sys.executable, __file__, system], text=True).splitlines():
            name, value = line.split("=")
            times.setdefault(name, {}).setdefault(system, []).append(float(value))
    print(f"{'microseconds':24}", *(f"{system:>10}" for system in systems))
    for name, row in times.items():
        print(f"{name:24}", *(f"{statistics.median(row[system]):10.2f}" for system in systems))
    print(f"os.stat gains {gain():.2f} from a second thread")


if __name__ == "__main__":
    main()
