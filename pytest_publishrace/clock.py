"""The real time, whatever a test has done to `time` and `datetime`."""

import time
from collections.abc import Callable
from datetime import UTC, datetime


def monotonic() -> float:
    """Libraries that freeze time replace `time.monotonic`, and leave this clock alone."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def now() -> datetime:
    return datetime.fromtimestamp(time.clock_gettime(time.CLOCK_REALTIME), UTC)


def poll_until(done: Callable[[], object], seconds: float, poll: Callable[[float], object]) -> bool:
    """Say whether it was done in time. `poll` is given the seconds that are left."""
    deadline = monotonic() + seconds
    while not done():
        if (left := deadline - monotonic()) <= 0:
            return False
        poll(left)
    return True
