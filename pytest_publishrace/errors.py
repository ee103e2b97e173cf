"""The exceptions that users meet.

AssertionError              the application failed a check
    RaceFound
        SerialFailure
        Unrepeatable
    MailNotFound
PublishraceError            no verdict was reached
    Inconclusive
"""

from collections.abc import Sequence
from typing import Any


class RaceFound(AssertionError):
    """A check failed, or an actor raised or could not finish."""

    def __init__(self, message: str, schedule: str = "", run: Any = None, report: Any = None):
        super().__init__(message)
        self.schedule = schedule
        self.run = run
        self.report = report


class SerialFailure(RaceFound):
    """The failure needs no overlap: it happens when the actors run one after another."""


class Unrepeatable(RaceFound):
    """The failure did not come back when its order was run again."""


class MailNotFound(AssertionError):
    """A lease's mail did not arrive."""

    def __init__(self, message: str, cause: str = "", near_misses: Sequence[Any] = ()):
        super().__init__(message)
        self.cause = cause
        self.near_misses = near_misses


class PublishraceError(Exception):
    """Bad input, or a part of the set-up that does not work."""


class Inconclusive(PublishraceError):
    """Nothing failed, but the run proved nothing."""
