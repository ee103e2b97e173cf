"""What a lease needs from a place where mail arrives."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Self, TypeVar

from pytest_publishrace import clock
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail.message import Mail

T = TypeVar("T")
Duration = float | timedelta

LONGEST = timedelta(days=366)
NEARBY = 10
"""How many earlier messages of a mailbox are read to explain a miss."""
CLOCK_SKEW = 5.0
OPENING_TIME = 30.0
SHORTEST_TRY, _LONGEST_TRY = 3.0, 15.0


class Watch(ABC):
    """The mail that reaches a source after one moment. Deadlines are by `clock.monotonic`."""

    @abstractmethod
    def arrived(self, deadline: float) -> list[Mail]:
        """All of it so far, oldest first. Bodies may be missing."""

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """Return when there may be more than `arrived` last gave, or after that long."""

    @abstractmethod
    def delete(self, mails: list[Mail], deadline: float) -> None:
        """Remove these for good, and no others. There is at least one."""

    def final(self) -> list[Mail] | None:
        """What has arrived and what is on its way, if the source can know that."""
        return None


class Source(ABC):
    name: str
    clock_skew = timedelta()
    resolution = timedelta()
    """Times of receipt are cut down to a multiple of this."""
    default_timeout = math.inf

    def now(self) -> datetime:
        return clock.now()

    @abstractmethod
    def watch(self, deadline: float) -> Watch: ...

    @abstractmethod
    def nearby(self, deadline: float) -> list[Mail]:
        """The latest mail here, and where else mail ends up. Only ever used to explain a miss."""

    def complete(self, mail: Mail, deadline: float) -> Mail:
        """The mail with its body."""
        return mail

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Unreachable(PublishraceError):
    """A failure that may pass."""


def retry(attempt: Callable[[float], T], deadline: float) -> T:
    """Call `attempt(socket_timeout)` until it works. The look at the deadline gets time too."""
    pause = 0.0
    while True:
        try:
            return attempt(min(max(deadline - clock.monotonic(), SHORTEST_TRY), _LONGEST_TRY))
        except Unreachable:
            left = deadline - clock.monotonic()
            # The first failure is often just a connection that the server has since closed.
            if left <= 0 and pause:
                raise
            time.sleep(max(min(pause, left), 0))
            pause = min(pause * 2 or 0.1, 2.0)


def duration(name: str, value: Duration) -> timedelta:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not 0 <= seconds <= LONGEST.total_seconds():
        raise PublishraceError(f"{name} must be seconds or a timedelta, up to a year: {value!r}")
    return timedelta(seconds=seconds)
