"""POSIX ACLs. Entries are stored as they are written, so that the kernel judges an invalid list."""

import os
import struct

from process import Arguments

NAMES = dict(access="system.posix_acl_access", default="system.posix_acl_default")
TAGS = {1: "u", 2: "u", 4: "g", 8: "g", 16: "m", 32: "o"}
NAMED = (2, 8)
RIGHTS = dict(r=4, w=2, x=1)
VERSION, NO_ID = 2, 0xFFFFFFFF


def encode(entry: str) -> bytes:
    letter, number, rights = entry.split(":")
    (tag,) = (tag for tag in TAGS if TAGS[tag] == letter and (tag in NAMED) == bool(number))
    return struct.pack("HHI", tag, sum(RIGHTS.get(c, 0) for c in rights), int(number or NO_ID))


def do_setacl(a: Arguments) -> None:
    path, name, entries = a.data(), NAMES[a.word()], [e for e in a.word().split(",") if e != "-"]
    os.setxattr(path, name, struct.pack("I", VERSION) + b"".join(map(encode, entries)))


def do_getacl(a: Arguments) -> str:
    return ",".join(
        f"{TAGS[tag]}:{number if tag in NAMED else ''}:" + "".join(c if bits & RIGHTS[c] else "-" for c in RIGHTS)
        for tag, bits, number in struct.iter_unpack("HHI", os.getxattr(a.data(), NAMES[a.word()])[4:])
    )
