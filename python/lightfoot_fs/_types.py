"""The types of paths and settings."""

import os
from typing import TypeAlias, TypedDict

from ._native import TickingClock

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
StrPath: TypeAlias = str | os.PathLike[str]


class Settings(TypedDict, total=False):
    """The limits, clock and seeds of a new tree."""

    max_bytes: int
    max_inodes: int
    clock: TickingClock
    seed: int
    shuffle: int
