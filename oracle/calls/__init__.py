"""The calls of a script. The function `do_NAME` of any module here makes the call NAME.

It returns the result, None for `ok`, or, if the call may block, a function that makes it.
"""

import errno
from collections.abc import Callable

from blocking import BlockingCall
from process import Arguments, Process
from words import TOKEN

from . import acls, attributes, data, files, locks, mounts, names, pipes, task, watches

CALLS: dict[str, Callable[[Arguments], object]] = {
    name.removeprefix("do_"): function
    for module in (acls, attributes, data, files, locks, mounts, names, pipes, task, watches)
    for name, function in vars(module).items()
    if name.startswith("do_")
}


def outcome(job: Callable[[], object]) -> object:
    try:
        result = job()
    except OSError as e:
        ambiguous = {errno.EOPNOTSUPP: "EOPNOTSUPP", errno.EDEADLK: "EDEADLK"}
        return {**errno.errorcode, **ambiguous}[e.errno or 0]
    return "ok" if result is None else result


def start(process: Process, caller: str, line: str, process_names: dict[int, str]) -> str | None:
    """Make a call. None if it has been left running, as the blocking call of the task `caller`."""
    name, *rest = TOKEN.findall(line)
    result = outcome(lambda: CALLS[name](Arguments(process, rest, process_names)))
    if not callable(result):
        return str(result)
    process.blocking[caller] = BlockingCall(lambda: str(outcome(result)), process.read_proc)
    return None
