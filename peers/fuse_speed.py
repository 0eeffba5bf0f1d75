#!/usr/bin/env python3
"""Times everyday commands in a checkout: bare, under `lightfoot run`, and on fuse-overlayfs.

Usage, as root: fuse_speed.py LIGHTFOOT [ROUNDS]. Each system keeps one shell, and they take turns.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES = 50_000
UNPACKED = 5_000
SOURCES = 30
# A workload's command, and the one that tidies up after it, which is not timed.
WORKLOADS = {
    "git status": ("git status --short", "true"),
    "grep -r": ("grep -r --exclude-dir=.git -c needle . | wc -l", "true"),
    "tar -x": ("mkdir out && tar -C out -xf ../files.tar", "rm -r out"),
    "C build": ("make -s -C program && program/main", "rm program/*.o program/main"),
}
SYSTEMS = {
    "bare": "cd tree && exec sh",
    "lightfoot": 'cd tree && exec "$0" run --upper ../changes -- sh 2>../log',
    "fuse-overlayfs": "mkdir upper work at && fuse-overlayfs -o lowerdir=tree,upperdir=upper,workdir=work at"
    " 2>/dev/null && (cd at && sh); umount at",
}


def fill(tree: Path, count: int) -> None:
    """With text files of up to 8 KiB, 20 to a directory."""
    chance = random.Random(1)
    for number in range(count):
        path = tree / f"{number // 1000}/{number // 20}/{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line of file {number:>18}\n" * chance.randrange(1, 256))


def prepare(scratch: Path) -> None:
    fill(scratch / "tree", FILES)
    fill(scratch / "packed", UNPACKED)
    program = scratch / "tree/program"
    program.mkdir()
    for number in range(SOURCES):
        (program / f"{number}.c").write_text(f'#include <stdio.h>\nint f{number}(void) {{ return puts("x"); }}\n')
    (program / "main.c").write_text("int main(void) { return 0; }\n")
    (program / "Makefile").write_text("main: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    commit = "git -c user.name=x -c user.email=x@example.org -c gc.auto=0 commit -qm all"
    script = f"tar -C packed -cf files.tar . && cd tree && git init -q && git add . && {commit} && git gc -q"
    # An index that is as young as its files has git read them all.
    subprocess.run(["sh", "-c", f"{script} && sleep 1 && git status --short && sync"], cwd=scratch, check=True)


def timed(shell: "subprocess.Popen[str]", command: str) -> tuple[float, str]:
    """The seconds that it took, and what it printed."""
    assert shell.stdin and shell.stdout
    start, printed = time.perf_counter(), ""
    print(f"{command}; echo status $?", file=shell.stdin, flush=True)
    while (line := shell.stdout.readline()) != "status 0\n":
        if not line or line.startswith("status "):
            sys.exit(f"failed: {command}")
        printed += line
    return time.perf_counter() - start, printed


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    lightfoot, rounds = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 5
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        shells = {
            system: subprocess.Popen(
                ["unshare", "--mount", "sh", "-c", start, lightfoot],
                cwd=scratch,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for system, start in SYSTEMS.items()
        }
        print(f"{'ms: first, best':16}" + "".join(f"{system:>18}" for system in shells))
        for workload, (command, tidy) in WORKLOADS.items():
            times: dict[str, list[float]] = {system: [] for system in shells}
            outputs = set()
            for _ in range(1 + rounds):
                for system, shell in shells.items():
                    seconds, printed = timed(shell, command)
                    timed(shell, tidy)
                    # The systems share the tree, and lightfoot learns of the bare one's changes through inotify.
                    time.sleep(0.2)
                    times[system].append(seconds * 1000)
                    outputs.add(printed)
            if len(outputs) != 1:
                sys.exit(f"the systems disagree about: {command}")
            print(f"{workload:16}" + "".join(f"{ms[0]:11.0f},{min(ms[1:]):6.0f}" for ms in times.values()), flush=True)
        for shell in shells.values():
            shell.communicate()


if __name__ == "__main__":
    main()
