"""The real time, whatever a test has done to `time` and `datetime`."""

import time
from datetime import UTC, datetime


def monotonic() -> float:
    """Libraries that freeze time replace `time.monotonic`, and leave this clock alone."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def now() -> datetime:
    return datetime.fromtimestamp(time.clock_gettime(time.CLOCK_REALTIME), UTC)
