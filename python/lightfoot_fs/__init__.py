"""An in-memory filesystem for tests, with Linux's behaviour.

    with lightfoot_fs.patch() as vfs:
        Path("settings.toml").write_text("only in memory")
        assert [change.path for change in vfs.diff()] == [os.path.abspath("settings.toml")]

With pytest, the fixture `vfs` does the same.
"""

from ._changes import Change, Operation
from ._guard import Allowance, UnservedError
from ._immortal import make_stat_result_immortal
from ._literal import Literal, Symlink, WithMode
from ._native import TickingClock
from ._patch import Patch, patch, real
from ._path import Path
from ._power import Crash, Disk
from ._task import Snapshot, Task
from ._trees import Fixture, empty, host, machine, nfs, tmpfs, ufs

__all__ = [
    "Allowance",
    "Change",
    "Crash",
    "Disk",
    "Fixture",
    "Literal",
    "Operation",
    "Patch",
    "Path",
    "Snapshot",
    "Symlink",
    "Task",
    "TickingClock",
    "UnservedError",
    "WithMode",
    "empty",
    "host",
    "machine",
    "nfs",
    "patch",
    "real",
    "tmpfs",
    "ufs",
]

make_stat_result_immortal()
del make_stat_result_immortal
