"""A tree written as a dictionary."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Symlink:
    """A symbolic link in a literal."""

    target: str


@dataclass(frozen=True)
class WithMode:
    """A file or a directory in a literal, with its mode. Without this it matches any mode."""

    contents: "str | bytes | Literal"
    mode: int


Literal: TypeAlias = Mapping[str, "str | bytes | Symlink | WithMode | Literal"]
"""Text or bytes are a file, and a dictionary is a directory. A name with slashes makes the directories above it."""

Flat: TypeAlias = list[tuple[str, bytes | None, str | None, int | None]]


def flatten(literal: Literal) -> Flat:
    """Gives each path with its contents, its link's target, and its mode."""
    flat: Flat = []
    pending = [("", literal)]
    while pending:
        above, names = pending.pop()
        for name, given in names.items():
            path = f"{above}/{os.fspath(name)}"
            if ".." in path.split("/"):
                raise ValueError(f"{name!r} has a '..'")
            value, mode = (given.contents, given.mode) if isinstance(given, WithMode) else (given, None)
            if isinstance(value, str | bytes):
                flat.append((path, value.encode() if isinstance(value, str) else value, None, mode))
            elif isinstance(value, Symlink):
                flat.append((path, None, os.fspath(value.target), None))
            elif isinstance(value, Mapping):
                flat.append((path, None, None, mode))
                pending.append((path, value))
            else:
                raise TypeError(f"{name!r} must be text, bytes, a dictionary or a Symlink, not {value!r}")
    return flat
