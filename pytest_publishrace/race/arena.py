"""The state that every run of one race starts from, and the clean-up after each."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import psycopg

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.link import Link
from pytest_publishrace.postgres.monitor import Monitor
from pytest_publishrace.postgres.snapshot import Snapshot
from pytest_publishrace.race import threads
from pytest_publishrace.race.activity import Activity
from pytest_publishrace.race.actors import Actor
from pytest_publishrace.race.failures import Failure, failure_of, own_frames
from pytest_publishrace.race.fairness import Fairness
from pytest_publishrace.race.loops import Loop
from pytest_publishrace.race.outside import Call, Outside
from pytest_publishrace.race.timeline import Run
from pytest_publishrace.race.traffic import Traffic

__tracebackhide__ = True
QUICK_TIMER = 0.25
BUSY_FACTOR = 3
"""An actor that is visibly at work gets this many timeouts."""


@dataclass
class Venue:
    """What lasts from one race to the next."""

    db: RaceDb
    outside: Outside
    loop: Loop
    activity: Activity
    for_monitor: psycopg.Connection[Any]
    for_snapshot: psycopg.Connection[Any]


class Arena:
    def __init__(
        self,
        venue: Venue,
        works: Mapping[str, Callable[[], Any]],
        reset: Callable[[], Any] | None,
        timeout: float,
    ) -> None:
        self._venue, self._works, self._reset = venue, works, reset
        self.db, self.loop = venue.db, venue.loop
        self.timeout, self.limit = timeout, timeout * BUSY_FACTOR
        self.traffic = Traffic(self.db.proxy, Monitor(venue.for_monitor), venue.activity)
        self.fairness = Fairness()
        self.background: set[int] = set()
        self.actors_used_race_db = False
        self.may_hold_advisory_locks = False
        self._cleanup = ExitStack()
        self._seen_changes = 0
        self._lingers, self._lingered, self._worth_it = True, False, False

    def __enter__(self) -> Self:
        traffic, outside = self.traffic, self._venue.outside
        if outside.racing:
            raise PublishraceError("A race cannot start inside another race, or inside its check.")
        with ExitStack() as cleanup:
            cleanup.callback(self.loop.pause)
            outside.make_call = traffic.make_call
            cleanup.callback(setattr, outside, "make_call", Call)
            for name, work in self._works.items():
                traffic.actors.append(Actor(name, work, self.loop, traffic.proxy.wake))
                cleanup.callback(traffic.actors[-1].dismiss)
            with traffic.held():
                traffic.activity.exact = threads.AVAILABLE
                if not traffic.until_idle(1):
                    traffic.activity.exact = False
                self._listen()
                self._note_sessions()
                self.snapshot = Snapshot(self._venue.for_snapshot)
                cleanup.callback(self.snapshot.close)
                self._saved = [(service, service.save()) for service in outside.services]
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *details: Any) -> None:
        self._cleanup.__exit__(*details)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """One run and its check. Whatever they do is undone afterwards."""
        try:
            if self._reset:
                self.loop.finish(self._reset())
            yield
        finally:
            self._restore()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.traffic.held():
            self.drain()
            try:
                yield
            finally:
                if any(actor.running for actor in self.traffic.actors):
                    self._stop_actors()
                self._end_transactions()
                self._seen_changes = self.traffic.proxy.changes

    def drain(self) -> None:
        self.traffic.drain(self.limit, float, self.background)

    def drain_afterwork(self, workers: Callable[[], list[int]]) -> None:
        """Wait for the timers of these threads too, unless that has been seen to be in vain."""

        def linger() -> float:
            if self._lingers and self.traffic.awaits_follow_up():
                self._lingered = True
                return self.limit
            alarms = self.traffic.activity.next_alarms(workers()) if self._lingers else 0.0
            self._lingered = self._lingered or alarms > 0
            return alarms and alarms + 0.01

        self._lingered = False
        self._worth_it |= self.traffic.drain(self.limit, linger, self.background)
        self._lingers = self._lingers and (self._worth_it or not self._lingered)

    def patience(self) -> float:
        """How long silence may last. A time.sleep that will end in time is not silence."""
        sleeps = (self.traffic.activity.sleeps_for(a.thread_id) for a in self.traffic.actors)
        return self.limit if any(0 < sleep < self.limit for sleep in sleeps) else self.timeout

    def collect(self, run: Run) -> None:
        for index, actor in enumerate(self.traffic.actors):
            fault = run.fault.kind if run.fault and run.fault.actor == index else ""
            if actor.error and not fault:
                run.errors[actor.name] = actor.error
            run.results.append(None if fault == "crash" else actor.error or actor.result)

    def describe_stuck(self, reason: str, doing: Callable[[Actor], str]) -> str:
        lines = [reason]
        for actor in [actor for actor in self.traffic.actors if actor.running][:8]:
            frames = [(frame, frame.f_lineno) for frame in reversed(actor.frames())]
            stack = own_frames(traceback.StackSummary.extract(iter(frames)))
            lines += [f"Actor {actor.name} {doing(actor)}:", stack]
        return "\n".join(lines)

    def judge(self, run: Run, check: Callable[[Run], Any] | None) -> Failure | None:
        return failure_of(run, lambda: self.loop.finish(check(run)) if check else None)

    def _listen(self) -> None:
        """Let the set-up's work end, and learn what the application asks with no actor running."""
        traffic = self.traffic

        def linger() -> float:
            others = traffic.activity.thread_times(traffic.our_threads())
            alarms = traffic.activity.next_alarms(others, QUICK_TIMER)
            return alarms and alarms + 0.01

        traffic.drain(self.limit, linger, self.background)
        traffic.statements.clear()

    def _note_sessions(self) -> None:
        """What connections hold before the race is the application's to keep."""
        links, monitor = list(self.traffic.proxy.links), self.traffic.monitor
        self._advisory_before = monitor.advisory_holders()
        self._listening_before = {link for link in links if link.listening}
        self._spared = {
            link
            for link in links
            if link.in_transaction
            and (link.busy or link.pid in self._advisory_before or monitor.locks(link.pid).wrote)
        }
        self._end_transactions()

    def _end_transactions(self) -> None:
        traffic = self.traffic
        for link in list(traffic.proxy.links):
            use = traffic.uses.get(link)
            if link in self._spared and use and use.owner is not None:
                raise PublishraceError(
                    "An actor used a connection that had uncommitted changes before the race. "
                    "Commit the set-up first: other connections cannot see it, and it cannot be "
                    "put back between runs."
                )
            if link.in_transaction and link not in self._spared and not link.busy:
                link.roll_back(chain=True)
                link.pump()
            if use and use.locks.advisory:
                self.may_hold_advisory_locks = True
        traffic.wait(lambda: traffic.proxy.busy <= self._spared, self.timeout)

    def _stop_actors(self) -> None:
        traffic = self.traffic
        self.may_hold_advisory_locks = True
        running = [actor for actor in traffic.actors if actor.running]
        for actor in running:
            actor.interrupt()
        for link in [link for link in traffic.uses if link.busy or link.withheld or link.listening]:
            self._sever(link)
        for _ in range(100):
            traffic.drop_calls()
            for link in [link for link in traffic.proxy.links if link.parked]:
                self._sever(link)
            if traffic.wait(lambda: not any(actor.running for actor in running), 0.005):
                break
        for actor in running:
            if actor.running:
                actor.replace_thread()

    def _sever(self, link: Link) -> None:
        if link.busy and link.pid:
            self.traffic.monitor.terminate(link.pid)
        link.cut()

    def _restore(self) -> None:
        traffic, links = self.traffic, self.traffic.proxy.links
        used = traffic.proxy.changes != self._seen_changes
        listeners = [k for k in list(links) if k.listening and k not in self._listening_before]
        with ExitStack() as stack:
            if used or listeners or self.background or self.may_hold_advisory_locks:
                stack.enter_context(traffic.held())
                self.drain()
                self._end_transactions()
                self._clear_sessions(listeners)
            self.snapshot.restore()
            for service, saved in self._saved:
                service.restore(saved)

    def _clear_sessions(self, listeners: list[Link]) -> None:
        traffic = self.traffic
        holders = traffic.monitor.advisory_holders() - self._advisory_before
        for link in list(traffic.proxy.links):
            if link.pid in holders:
                link.inject(b"SELECT pg_advisory_unlock_all()")
            if link in listeners:
                link.listening = False
                link.inject(b"UNLISTEN *")
            link.pump()
        traffic.wait(lambda: traffic.proxy.busy <= self._spared, self.timeout)
        self.may_hold_advisory_locks = False
