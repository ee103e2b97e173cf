"""The real time, whatever a test has done to `time` and `datetime`."""

import time


def monotonic() -> float:
    """Libraries that freeze time replace `time.monotonic`, and leave this clock alone."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)
