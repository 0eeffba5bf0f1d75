#!/usr/bin/env python3
"""Times whole commands, each wrapped in a `lightfoot run` of its own, against the bare directory.

Usage: run_speed.py LIGHTFOOT [ROUNDS [WORKLOAD...]]. The systems take turns. `npm ci` and `pip install` fill their
caches from the registries once, and are then timed offline.
"""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fuse_speed import fill

FILES = 9_000
NPM_PACKAGES = "eslint@9.17.0 typescript@5.7.2 express@4.21.2 lodash@4.17.21"
PIP_PACKAGES = "flask==3.1.0 requests==2.32.3 pytest==8.3.4"
# A workload's command, what it leaves behind, and the one that prepares it.
WORKLOADS = {
    "tar -x": ("mkdir out && tar -C out -xf ../files.tar", "out", "true"),
    "git status": ("git status --short", "", "true"),
    "grep -r": ("grep -r --exclude-dir=.git -c needle . | wc -l", "", "true"),
    "npm ci": (
        "npm ci --silent --offline --no-audit",
        "node_modules",
        f"npm install --silent --no-audit {NPM_PACKAGES} && rm -r node_modules",
    ),
    "pip install": (
        f"python3 -m venv venv && venv/bin/pip install -q --no-index --find-links ~/wheels {PIP_PACKAGES}",
        "venv",
        f"python3 -m pip download -q --dest ~/wheels {PIP_PACKAGES}",
    ),
}
OVERLAYFS = 'mount -t overlay -o userxattr,lowerdir=.,upperdir=../upper,workdir=../work x . && cd "$PWD" && eval "$0"'
# How each system wraps a command, and what tidies up after it, which is not timed.
SYSTEMS = {
    "bare": ("sh -c {command}", "rm -rf {left}"),
    "new run": ("lightfoot run --name new -- sh -c {command}", "rm -rf $XDG_STATE_HOME/lightfoot/*/new"),
    "protected": ("lightfoot run --name new --protect -- sh -c {command}", "rm -rf $XDG_STATE_HOME/lightfoot/*/new"),
    "kept": ("lightfoot run --keep 10m -- sh -c {command}", "test -z '{left}' || lightfoot run -- rm -r {left}"),
    "overlayfs": (
        f"mkdir ../upper ../work && unshare -Urm sh -c {shlex.quote(OVERLAYFS)} {{command}}",
        "rm -rf ../upper ../work",
    ),
}


def timed(command: str) -> tuple[float, str]:
    """The milliseconds that it took, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"failed: {command}\n{done.stderr}")
    return (time.perf_counter() - start) * 1000, done.stdout


def compare(workload: str, rounds: int) -> None:
    command, left, prepare = WORKLOADS[workload]
    timed(prepare)
    times: dict[str, list[float]] = {system: [] for system in SYSTEMS}
    outputs = set()
    for _ in range(1 + rounds):
        for system, (wrapper, tidy) in SYSTEMS.items():
            milliseconds, printed = timed(wrapper.format(command=shlex.quote(command)))
            timed(tidy.format(left=left) + "; sync")
            times[system].append(milliseconds)
            outputs.add(printed)
    if len(outputs) != 1:
        sys.exit(f"the systems disagree about: {command}")
    bare, *others = (statistics.median(all[1:]) for all in times.values())
    print(f"{workload:12}{bare:9.0f} ms" + "".join(f"{other / bare:11.2f}×" for other in others), flush=True)


def history() -> None:
    """The whole commands, and a warm `stat` of every file, with a small set and with a large one."""
    run = "lightfoot run --name history --keep 10m -- "
    loop = "start=$(date +%s%N); for n in $(seq 100); do {}; done; echo $((($(date +%s%N) - start) / 100000))"
    for label, grow in [
        ("no changes", "touch new"),
        ("45,000 new files", "for n in 1 2 3 4 5; do mkdir out$n; tar -C out$n -xf ../files.tar; done"),
        ("1,000 checkpoints more", "for n in $(seq 1000); do echo $n >new; lightfoot checkpoint; done"),
    ]:
        timed(run + "sh -c " + shlex.quote(grow))
        checkpoint = int(timed(run + "sh -c " + shlex.quote(loop.format("echo $n >new; lightfoot checkpoint")))[1])
        branch = int(timed(loop.format("lightfoot branch --name history b$n >/dev/null"))[1])
        timed("rm $XDG_STATE_HOME/lightfoot/*/@branch-*")
        lookups = min(timed(run + "find 0 1 2 3 -size +1G")[0] for _ in range(5))
        print(f"{label}: checkpoint {checkpoint} µs, branch {branch} µs, find {lookups:.1f} ms", flush=True)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    lightfoot, rounds = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 5
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        path = os.pathsep.join([str(lightfoot.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
        os.environ.update(HOME=str(home), XDG_STATE_HOME=str(home / "state"), PATH=path)
        fill(home / "tree", FILES)
        os.chdir(home / "tree")
        commit = "git -c user.name=x -c user.email=x@example.org -c gc.auto=0 commit -qm all"
        # An index that is as young as its files has git read them all.
        timed(f"tar -cf ../files.tar . && git init -q && git add . && {commit} && git gc -q && sleep 1 && git status")
        print(f"{'medians':12}" + "".join(f"{system:>12}" for system in SYSTEMS))
        try:
            for workload in sys.argv[3:] or [*WORKLOADS, "history"]:
                history() if workload == "history" else compare(workload, rounds)
        finally:
            timed("lightfoot stop; lightfoot stop --name history")


if __name__ == "__main__":
    main()
