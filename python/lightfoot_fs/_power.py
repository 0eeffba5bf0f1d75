"""Power cuts."""

from collections.abc import Callable
from typing import Unpack

from . import _native
from ._literal import WithMode
from ._mount import real_temp_dir
from ._task import Task
from ._types import Settings


class Disk:
    """A tree that records each change and each sync, and so can show what a real disk might hold after a power cut."""

    task: Task
    _recorder: _native.Recorder

    def __init__(self, *, casefold: bool = False, windows_names: bool = False, **settings: Unpack[Settings]) -> None:
        tree, self._recorder = _native.Tree.disk(_native.Settings(**settings), casefold, windows_names)
        self.task = Task(tree)
        self.task.write_tree({real_temp_dir(): WithMode({}, 0o1777)})
        self.sync()

    @property
    def steps(self) -> int:
        """How many changes and syncs there have been."""
        return self._recorder.steps()

    def sync(self) -> int:
        """Makes everything so far durable, and returns `steps`."""
        return self._recorder.sync()

    def cut(self, step: int | None = None, seed: int = 0) -> "Crash":
        """The disk after a power cut just after `step`, or now. Of what was not synced, seed 0 keeps nothing."""
        return Crash(*self._recorder.cut(self.steps if step is None else step, seed))

    def try_each_step(self, check: Callable[["Crash"], object], *, start: int = 0, seeds: int = 32) -> None:
        """Calls `check` on up to `seeds` crashes after each step from `start` on.

        If it raises, the exception gets a note with the step, the seed and what was lost.
        """

        def noting(tree: _native.Tree, recorder: _native.Recorder, step: int, seed: int, text: str) -> None:
            try:
                check(Crash(tree, recorder, step, seed, text))
            except BaseException as error:
                error.add_note(text)
                raise

        self._recorder.try_each_step(start, seeds, noting)


class Crash(Disk):
    """A disk after a power cut. Its power can be cut again, during a recovery."""

    def __init__(self, tree: _native.Tree, recorder: _native.Recorder, step: int, seed: int, text: str) -> None:
        self.task, self._recorder, self._text = Task(tree), recorder, text
        self.step = step
        self.seed = seed

    def __str__(self) -> str:
        return self._text
