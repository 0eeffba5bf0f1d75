"""Reading and writing."""

import contextlib
import ctypes
import os
import stat
import zlib
from collections.abc import Callable

from process import Arguments
from syscall import call
from words import escape

Buffer = ctypes.Array[ctypes.c_char]
ALLOCATE = {"": 0, "KEEP_SIZE": 1, "PUNCH_HOLE": 3}


def may_block(fd: int, job: Callable[[], object]) -> object:
    """`job` itself if it could block on `fd`, and otherwise its result."""
    with contextlib.suppress(OSError):
        if os.get_blocking(fd) and stat.S_IFMT(os.fstat(fd).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            return job
    return job()


def show(a: Arguments, data: bytes) -> str:
    return f"{len(data)} sum={zlib.adler32(data):08x}" if {"": False, "SUM": True}[a.word()] else escape(data)


def vector(buffers: list[Buffer]) -> tuple[object, int]:
    words = [word for buffer in buffers for word in (ctypes.addressof(buffer), len(buffer))]
    return (ctypes.c_size_t * len(words))(*words), len(buffers)


def empty_buffers(a: Arguments) -> list[Buffer]:
    return [ctypes.create_string_buffer(int(size)) for size in a.word().split(",")]


def full_buffers(a: Arguments, words_after: int) -> list[Buffer]:
    buffers = []
    while len(a.rest) > words_after:
        data = a.long_data()
        buffers.append(ctypes.create_string_buffer(data, len(data)))
    return buffers


def gather(buffers: list[Buffer], length: int) -> bytes:
    return b"".join(buffer.raw for buffer in buffers)[:length]


def do_read(a: Arguments) -> object:
    fd, count = a.fd(), a.number()
    if count < 0:
        return "EINVAL"
    buffers = [ctypes.create_string_buffer(count)]
    return may_block(fd, lambda: show(a, gather(buffers, call("read", fd, buffers[0], count))))


def do_pread(a: Arguments) -> str:
    return show(a, os.pread(a.fd(), a.number(), a.number()))


def do_readv(a: Arguments) -> object:
    fd, buffers = a.fd(), empty_buffers(a)
    return may_block(fd, lambda: show(a, gather(buffers, call("readv", fd, *vector(buffers)))))


def do_preadv(a: Arguments) -> str:
    fd, buffers = a.fd(), empty_buffers(a)
    return show(a, gather(buffers, call("preadv", fd, *vector(buffers), a.number(), 0)))


def do_write(a: Arguments) -> object:
    fd, data = a.fd(), a.long_data()
    return may_block(fd, lambda: call("write", fd, data, len(data)))


def do_pwrite(a: Arguments) -> int:
    return os.pwrite(a.fd(), a.long_data(), a.number())


def do_writev(a: Arguments) -> object:
    fd, buffers = a.fd(), full_buffers(a, 0)
    return may_block(fd, lambda: call("writev", fd, *vector(buffers)))


def do_pwritev(a: Arguments) -> int:
    fd, buffers = a.fd(), full_buffers(a, 1)
    return call("pwritev", fd, *vector(buffers), a.number(), 0)


def do_seek(a: Arguments) -> int:
    return call("lseek", a.fd(), a.number(), ["SET", "CUR", "END"].index(a.word()))


def do_ftruncate(a: Arguments) -> None:
    call("ftruncate", a.fd(), a.number())


def do_fallocate(a: Arguments) -> None:
    fd, offset, length = a.fd(), a.number(), a.number()
    call("fallocate", fd, ALLOCATE[a.word()], offset, length)


def do_copy_range(a: Arguments) -> int:
    def offset() -> object:
        word = a.word()
        return None if word == "-" else ctypes.byref(ctypes.c_long(int(word)))

    return call("copy_file_range", a.fd(), offset(), a.fd(), offset(), a.number(), 0)
