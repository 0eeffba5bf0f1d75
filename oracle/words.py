"""The words of a script: where one ends, which bytes it stands for, and how results are written."""

import functools
import operator
import re
from collections.abc import Iterable

TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\S+')
BARE = re.compile(rb"[A-Za-z0-9_./-]+\Z")


def escape(data: bytes) -> str:
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in data) + '"'


def quote(data: bytes) -> str:
    return data.decode() if BARE.match(data) else escape(data)


def unquote(token: str) -> bytes:
    if not token.startswith('"'):
        return token.encode()
    return re.sub(rb"\\x([0-9a-fA-F]{2})", lambda m: bytes([int(m[1], 16)]), token[1:-1].encode())


def listing(items: Iterable[str]) -> str:
    return "[" + " ".join(items) + "]"


def flag_bits(table: dict[str, int], names: str) -> int:
    return functools.reduce(operator.or_, (table[name] for name in names.split("|") if name != "-"), 0)


def flag_names(table: dict[str, int], bits: int) -> str:
    """The names of the flags in `bits`, or `-`. A flag that is part of an earlier one is not named again."""
    names = []
    for name, flag in table.items():
        if flag and bits & flag == flag:
            names.append(name)
            bits &= ~flag
    return "|".join(names + [hex(bits)] * (bits != 0)) or "-"


def split(line: str) -> tuple[str, str | None]:
    """A line's call and its recorded result, if it has one."""
    for token in TOKEN.finditer(line):
        if token[0] == "=>":
            return line[: token.start()].strip(), line[token.end() :].strip()
    return line.strip(), None
