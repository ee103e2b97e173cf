"""Makes a mutex pass to the actor that waits for it.

An actor that lets go of a lock and takes it again always beats the waiter, which has yet to wake.
No order could then put the waiter in that gap. So, once actors are known to stall, their threads
pause after each release until the waiters have had their chance.
"""

import os
import threading
import time
from types import FrameType
from typing import Any

from pytest_publishrace.race.runtime import threads

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_RELEASES = ("release", "__exit__")
LONGEST_PAUSE = 0.5


class Fairness:
    def __init__(self) -> None:
        self.waiters: list[int] = []

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        """A hook for sys.setprofile."""
        if event != "c_return" or not self.waiters or function.__name__ not in _RELEASES:
            return
        if not isinstance(function.__self__, _LOCKS):
            return
        if not threads.AVAILABLE:
            return time.sleep(0.001)
        pid, me = os.getpid(), threading.get_native_id()
        deadline = time.monotonic() + LONGEST_PAUSE
        while time.monotonic() < deadline and any(
            other != me and threads.is_runnable(pid, other) for other in self.waiters
        ):
            os.sched_yield()  # asleep, this actor would pass for one that has fallen silent
