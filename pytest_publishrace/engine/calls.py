"""The service behind each fake that answers a call on a thread of its own."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from pytest_publishrace.engine.footprint import Footprint
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.search.model import LATE_REPLY
from pytest_publishrace.engine.service import Kind, Offer, Operation, Outcome, Service

_REPLY = zlib.crc32(b"resume")


class Dropped(Exception):
    """An injected fault: the fake must close the connection without a reply."""


class Fake(Protocol):
    def save(self) -> Any:
        """Return what `restore` needs to bring the present state back, any number of times."""

    def restore(self, saved: Any) -> None: ...


class Calls(Service):
    """Any two calls to one fake conflict."""

    def __init__(self, name: str, fake: Fake) -> None:
        self.name, self._fake = name, fake
        self.footprint = Footprint()
        self.in_a_race = False
        self._hold: _Hold | None = None

    @contextmanager
    def step(self, action: str, detail: str = "", port: int | None = None) -> Iterator[Call]:
        """Wrap the effect of one call, and send the reply afterwards. It blocks the thread.

        `action` is the same in every run ("deploy"); `detail` may vary. `port` is the caller's, if
        it has one. Entering or leaving may raise `Dropped`.
        """
        call = Call(self, self._hold, action, detail, port)
        call.wait("call", zlib.crc32(f"{self.name} {action} False".encode()))
        try:
            yield call
        finally:
            call.end()

    @contextmanager
    def saved(self) -> Iterator[Callable[[], None]]:
        state = self._fake.save()
        yield lambda: self._fake.restore(state)

    @contextmanager
    def racing(self, habits: Habits) -> Iterator[None]:
        self.footprint, self.in_a_race = Footprint(0, habits.resources.bit(self.name)), True
        try:
            yield
        finally:
            self.in_a_race = False

    @contextmanager
    def held(self, offer: Offer, wake: Callable[[], None]) -> Iterator[None]:
        hold = self._hold = _Hold(offer, wake)
        try:
            yield
        finally:
            self._hold = None
            hold.end()

    def hang_up(self) -> None:
        for part in list(self._hold.parts) if self._hold else ():
            part.refuse()


class _Hold:
    """One stretch in which calls wait. A call that outlives it never waits again."""

    def __init__(self, offer: Offer, wake: Callable[[], None]) -> None:
        self._offer, self._wake = offer, wake
        self._guard, self._ended = threading.Lock(), False
        self.parts: list[_Part] = []

    def wait_for_turn(self, part: _Part) -> None:
        with self._guard:
            if self._ended:
                return
            self.parts.append(part)
            self._offer(part)
            self._wake()
        part.turn.wait()

    def end(self) -> None:
        with self._guard:
            self._ended = True
        for part in self.parts:
            part.turn.set()


class Call:
    """One call to a fake. Outside a race it never waits."""

    def __init__(
        self, calls: Calls, hold: _Hold | None, action: str, detail: str, port: int | None
    ) -> None:
        self.calls, self._hold, self.action, self.detail = calls, hold, action, detail
        self.port = port
        self.outcome = ""
        """Set by the fake, for the timeline."""
        self.awaits_follow_up: Callable[[], bool] = bool
        """Set by the fake: true while the caller has yet to come back, as it does to poll."""
        self.latest: _Part | None = None

    def outlast_rivals(self, subject: Hashable) -> None:
        """Wait for the actors that would make this call about `subject` if they went first."""
        self.wait("resume", zlib.crc32(f"{self.calls.name} {self.action} True".encode()), subject)

    def wait(self, kind: Kind, signature: int, outlasts: Hashable = None) -> None:
        if self._hold:
            part = self.latest = _Part(self, kind, signature, outlasts)
            self._hold.wait_for_turn(part)
            if part.fault == "refused":
                raise Dropped

    def end(self) -> None:
        if part := self.latest:
            part.faults, part.ended_with = ("lost_reply", LATE_REPLY), self.outcome
            if part.fault == "lost_reply":
                raise Dropped
            if part.fault == LATE_REPLY:
                self.wait("resume", _REPLY)


class _Part(Operation):
    """A call, the end of the build that it started, or its reply."""

    def __init__(self, call: Call, kind: Kind, signature: int, outlasts: Hashable) -> None:
        self.call, self.kind, self.signature, self.outlasts = call, kind, signature, outlasts
        self.after, self.port = call.latest, call.port
        self.thread = None if call.port else threading.get_native_id()
        self.turn, self.fault = threading.Event(), ""
        self.ended_with = ""
        if kind == "call":
            self.wrote, self.call_name = True, (call.calls.name, call.action)

    @property
    def text(self) -> str:
        action = f"{self.call.calls.name}: {self.call.action}"
        if self.kind == "call":
            return f"{action} {self.call.detail}".strip()
        return "(gets the reply)" if self.outlasts is None else f"{action} ends"

    @property
    def outcome(self) -> str:
        return self.ended_with

    def awaits_follow_up(self) -> bool:
        return self.call.awaits_follow_up()

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        self.fault = fault
        self.let_pass()
        return Outcome(self.footprint)

    def let_pass(self, alone: bool = False) -> None:
        self.footprint = self.call.calls.footprint
        self.turn.set()

    def refuse(self) -> None:
        self.perform("refused")
