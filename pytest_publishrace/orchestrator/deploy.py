"""One build, and what a test can do to it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Condition
from typing import Any, Literal

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.orchestrator.routes import Request

State = Literal["running", "stalled", "succeeded", "failed", "dropped", "refused"]
BUILD_FAILED = "the build failed"


@dataclass(frozen=True)
class Fate:
    """How a build ends by itself. One that is to stay "running" is held."""

    state: State = "succeeded"
    error: str | None = None
    loses_reply: bool = False


@dataclass(eq=False)
class Deploy:
    id: str
    app: str | None
    request: Request = field(repr=False)
    _fate: Fate = field(repr=False)
    _changed: Condition = field(repr=False)
    state: State = "running"
    error: str | None = None
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC), repr=False)
    ended_at: datetime | None = field(default=None, repr=False)
    polls: int = field(default=0, repr=False)
    _key: Hashable = field(default=None, repr=False)
    _poll_trouble: Literal["error", "drop", None] = field(default=None, repr=False)
    _listeners: int = field(default=0, repr=False)
    _poll_failed: bool = field(default=False, repr=False)

    @property
    def payload(self) -> Any:
        return self.request.payload

    @property
    def running(self) -> bool:
        return self.state == "running"

    def finish(self) -> None:
        self._end(Fate())

    def fail(self, error: str = BUILD_FAILED) -> None:
        self._end(Fate("failed", error))

    def drop(self) -> None:
        """Close the caller's connection without a reply."""
        self._end(Fate("dropped"))

    def fail_poll(self, drop: bool = False) -> int:
        """Answer the next poll with 503, or not at all. Returns that poll's number."""
        with self._changed:
            self._poll_trouble = "drop" if drop else "error"
            return self.polls + 1

    def stall(self, timeout: float = 10.0) -> None:
        """Free the host but leave the caller waiting, until `finish`, `fail` or `drop`.

        Returns once the caller is stuck. To its application, it is now an owner that hangs.
        """
        with self._changed:
            if not self.running:
                raise PublishraceError(f"only a running build can stall, and {self} is not")
            self.state = "stalled"
            if not self._changed.wait_for(lambda: self._listeners, timeout):
                raise PublishraceError(f"nobody asked about {self} for {timeout:g} s")

    @property
    def _awaits_a_poll(self) -> bool:
        """After a failed poll or a lost reply, the caller may have given up."""
        is_due = self.running and self._fate.state != "running"
        return is_due and not (self._poll_failed or self._fate.loses_reply)

    def _count_poll(self) -> str | None:
        """Returns the trouble that it meets."""
        with self._changed:
            trouble, self._poll_trouble = self._poll_trouble, None
            self.polls += 1
            return trouble

    def _end(self, fate: Fate) -> None:
        with self._changed:
            if self.state in ("running", "stalled") and fate.state != "running":
                self.state, self.error, self.ended_at = fate.state, fate.error, datetime.now(UTC)
                self._changed.notify_all()

    def _meet_fate(self) -> None:
        with self._changed:
            if self.running:
                self._end(self._fate)

    def _wait_while(self, states: tuple[State, ...], timeout: float | None) -> None:
        with self._changed:
            if self.state not in states:
                return
            self._listeners += 1
            self._changed.notify_all()
            ended = self._changed.wait_for(lambda: self.state not in states, timeout)
            self._listeners -= 1
        if not ended:
            raise TimeoutError

    def _fights_with(self, other: "Deploy") -> bool:
        if self.app is not None:
            return self.app == other.app
        ours, theirs = self.request, other.request
        return (ours.path, ours.query, ours.payload) == (theirs.path, theirs.query, theirs.payload)
