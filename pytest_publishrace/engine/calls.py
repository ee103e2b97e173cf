"""The service behind each fake that answers a call on a thread of its own."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from pytest_publishrace.engine.footprint import Footprint
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.search.model import LATE_REPLY
from pytest_publishrace.engine.service import Kind, Offer, Operation, Outcome, Service
from pytest_publishrace.engine.verdict import Assumption

REFUSED = "refused"
"""Stands where a fault would: the operation's actor is dead."""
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
        self._habits: Habits | None = None
        self._hold: _Hold | None = None

    @property
    def in_a_race(self) -> bool:
        return self._habits is not None

    @contextmanager
    def step(
        self, action: str, detail: str = "", port: int | None = None, text: str = ""
    ) -> Iterator[Call]:
        """Wrap the effect of one call, and send the reply afterwards. It blocks the thread.

        `action` is the same in every run ("deploy"); `detail` may vary, and `text` replaces both
        in a timeline. `port` is the caller's, if it has one. Entering or leaving may raise
        `Dropped`.
        """
        call = Call(self, self._hold, action, text or f"{action} {detail}".strip(), port)
        call.wait("call", zlib.crc32(f"{self.name} {action} False".encode()))
        try:
            yield call
        finally:
            call.end()

    def footprint_within(self, lane: int | None) -> Footprint:
        """For what conflicts only with the rest of that lane's calls."""
        habits = self._habits
        return Footprint(0, habits.resources.bit((self.name, lane))) if habits else self.footprint

    @contextmanager
    def saved(self) -> Iterator[Callable[[], None]]:
        state = self._fake.save()
        yield lambda: self._fake.restore(state)

    @contextmanager
    def racing(self, habits: Habits) -> Iterator[None]:
        self.footprint, self._habits = Footprint(0, habits.resources.bit(self.name)), habits
        try:
            yield
        finally:
            self._habits = None

    @contextmanager
    def held(self, offer: Offer, wake: Callable[[], None]) -> Iterator[None]:
        hold = self._hold = _Hold(offer, wake)
        try:
            yield
        finally:
            self._hold = None
            for part in hold.parts:
                if self._habits and part.is_under_way:
                    self._habits.remark(Assumption.OUTLASTED, part.text)
            hold.end()

    def abandon(self, lanes: Collection[int]) -> None:
        for part in self._hold.parts if self._hold else ():
            if part.lane in lanes:
                part.abandon()

    def hang_up(self) -> None:
        for part in list(self._hold.parts) if self._hold else ():
            part.refuse()


class _Hold:
    """One stretch in which calls wait. A call that outlives it never waits again."""

    def __init__(self, offer: Offer, wake: Callable[[], None]) -> None:
        self._offer, self._wake = offer, wake
        self._guard, self._ended = threading.Lock(), False
        self.parts: list[Waiting] = []

    def offer(self, parts: Sequence[Waiting]) -> None:
        with self._guard:
            for part in parts:
                if self._ended:
                    part.turn.set()
                else:
                    self.parts.append(part)
                    self._offer(part)
            self._wake()

    def end(self) -> None:
        with self._guard:
            self._ended = True
        for part in self.parts:
            part.turn.set()


class Call:
    """One call to a fake. Outside a race it never waits."""

    def __init__(
        self, calls: Calls, hold: _Hold | None, action: str, text: str, port: int | None
    ) -> None:
        self.calls, self._hold, self.action, self.port = calls, hold, action, port
        self.text = text
        self.latest: _Part | None = None
        self.footprint = calls.footprint

        # The fake may set these.
        self.outcome = ""
        self.answer: Hashable = None
        self.values = 0
        self.has_effect = True
        self.awaits_follow_up: Callable[[], bool] = bool
        """True while the caller has yet to come back, as it does to poll."""
        self.sets_off: list[Waiting] = []
        """Each gets a lane of its own, and may come before the reply."""

    def meets(self, fault: str) -> bool:
        """Say that the fake can carry out this fault here, and learn whether it must."""
        assert self.latest
        self.latest.faults += (fault,)
        return self.latest.fault == fault

    def outlast_rivals(self, subject: Hashable) -> None:
        """Wait for the actors that would make this call about `subject` if they went first."""
        self.wait("resume", zlib.crc32(f"{self.calls.name} {self.action} True".encode()), subject)

    def offer(self, *parts: Waiting) -> None:
        if self._hold:
            return self._hold.offer(parts)
        for part in parts:
            part.turn.set()

    def wait(
        self, kind: Kind, signature: int, outlasts: Hashable = None, also: Sequence[Waiting] = ()
    ) -> None:
        part = self.latest = _Part(self, kind, signature, outlasts)
        self.offer(part, *also)  # the first stays in the caller's lane
        part.turn.wait()
        if part.fault == REFUSED:
            raise Dropped

    def end(self) -> None:
        part = self.latest
        assert part
        part.faults += ("lost_reply",) if self.sets_off else ("lost_reply", LATE_REPLY)
        part.ended_with, part.wrote = self.outcome, part.wrote and self.has_effect
        if not self.has_effect:
            part.call_name = None
        if part.fault == "lost_reply":
            self.awaits_follow_up = bool
        for other in self.sets_off:
            # The fake has done its part, so these and the reply conflict only with each other.
            other.after, self.footprint = part, self.calls.footprint_within(part.lane)
        if self.sets_off or part.fault == LATE_REPLY:
            self.wait("resume", _REPLY, also=self.sets_off)
        if part.fault == "lost_reply":
            raise Dropped


class Waiting(Operation):
    """Its thread waits for `turn`."""

    def __init__(self, call: Call) -> None:
        self.call, self.turn, self.fault = call, threading.Event(), ""

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        self.fault = fault
        self.let_pass()
        return Outcome(self.footprint)

    def let_pass(self, alone: bool = False) -> None:
        self.footprint = self.call.footprint
        self.turn.set()

    def refuse(self) -> None:
        if not self.turn.is_set():
            self.perform(REFUSED)

    def abandon(self) -> None:
        """The process behind its lane has gone."""


class _Part(Waiting):
    """A call, the end of the build that it started, or its reply."""

    def __init__(self, call: Call, kind: Kind, signature: int, outlasts: Hashable) -> None:
        super().__init__(call)
        self.kind, self.signature, self.outlasts = kind, signature, outlasts
        self.after, self.port = call.latest, call.port
        self.thread = None if call.port else threading.get_native_id()
        self.ended_with = ""
        if kind == "call":
            self.wrote, self.call_name = True, (call.calls.name, call.action)

    @property
    def text(self) -> str:
        name = self.call.calls.name
        if self.kind == "call":
            return f"{name}: {self.call.text}"
        return "(gets the reply)" if self.outlasts is None else f"{name}: {self.call.action} ends"

    @property
    def outcome(self) -> str:
        return self.ended_with

    @property
    def answer(self) -> Hashable:
        return self.call.answer

    @property
    def values(self) -> int:
        return self.call.values

    def awaits_follow_up(self) -> bool:
        return self.call.awaits_follow_up()
