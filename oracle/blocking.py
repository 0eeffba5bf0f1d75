"""A call that may block. It runs on a thread of its own, and `/proc` tells whether that is asleep."""

import re
import signal
import threading
from collections.abc import Callable

INTERRUPT = signal.SIGUSR1
ENDED = -1


def allow_interrupts() -> None:
    signal.signal(INTERRUPT, lambda *_: None)


class BlockingCall:
    """The thread has the credentials, directories and descriptors of the one that makes this."""

    def __init__(self, job: Callable[[], str], read_proc: Callable[[str], bytes]) -> None:
        self.read_proc = read_proc
        self.result: str | None = None
        self.thread = threading.Thread(target=self.run, args=[job], daemon=True)
        self.thread.start()

    def run(self, job: Callable[[], str]) -> None:
        self.result = job()

    def rest(self) -> int | None:
        """None while the call runs. Otherwise a number that stays the same only if it does not run again."""
        if self.result is not None:
            return ENDED
        try:
            before, place, after = self.sleep(), self.read("wchan"), self.sleep()
        except (FileNotFoundError, ProcessLookupError):
            if self.result is None:
                raise SystemExit("a blocking call's thread has failed") from None
            return ENDED
        # On a futex it waits for Python's own lock.
        return before if before == after and place != b"0" and b"futex" not in place else None

    def sleep(self) -> int | None:
        """Which of the thread's sleeps this is. A waker changes the state before its own call returns."""
        found = re.search(rb"\nState:\tS.*\nvoluntary_ctxt_switches:\t(\d+)", self.read("status"), re.DOTALL)
        return int(found[1]) if found else None

    def read(self, name: str) -> bytes:
        return self.read_proc(f"self/task/{self.thread.native_id}/{name}")

    def interrupt(self) -> None:
        if self.result is None:
            signal.pthread_kill(self.thread.ident or 0, INTERRUPT)
