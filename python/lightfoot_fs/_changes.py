"""What a diff lists, and what a fault can pick."""

import typing
from dataclasses import dataclass, field
from typing import TypeAlias

from ._native import Version

Kind: TypeAlias = typing.Literal["added", "changed", "removed", "renamed"]

Operation: TypeAlias = typing.Literal[
    "lookup", "open", "read", "write", "resize", "sync", "close", "list", "create", "remove", "rename", "set_attributes"
]

Described: TypeAlias = tuple[Kind, str, str | None, Version | None, Version | None]


@dataclass(frozen=True)
class Change:
    """One difference between two trees. Paths are absolute."""

    kind: Kind
    path: str
    renamed_from: str | None = None
    _versions: tuple[Version | None, Version | None] = field(default=(None, None), compare=False, repr=False)

    def before(self) -> bytes | None:
        """The old contents, or a link's target. `None` if it was added."""
        return None if self._versions[0] is None else self._versions[0].read()

    def after(self) -> bytes | None:
        """The new contents, or a link's target. `None` if it was removed."""
        return None if self._versions[1] is None else self._versions[1].read()


def changes(described: list[Described]) -> list[Change]:
    return [
        Change(kind, "/" if path == "." else f"/{path}", old and f"/{old}", (before, after))
        for kind, path, old, before, after in described
    ]
