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
from pytest_publishrace.postgres.monitor import Monitor
from pytest_publishrace.postgres.snapshot import Snapshot
from pytest_publishrace.race.failures import Failure, failure_of, own_frames
from pytest_publishrace.race.outside import Call, Outside
from pytest_publishrace.race.runtime import threads
from pytest_publishrace.race.runtime.activity import Activity
from pytest_publishrace.race.runtime.actors import Actor
from pytest_publishrace.race.runtime.draining import Draining
from pytest_publishrace.race.runtime.fairness import Fairness
from pytest_publishrace.race.runtime.leftovers import UNCOMMITTED, Leftovers
from pytest_publishrace.race.runtime.loops import Loop
from pytest_publishrace.race.runtime.traffic import Traffic
from pytest_publishrace.race.timeline import Run

__tracebackhide__ = True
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
        self.draining = Draining(self.traffic, self.limit)
        self.background = self.draining.background
        self.actors_used_race_db = False
        self._cleanup = ExitStack()
        self._seen_changes = 0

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
                self.draining.before_the_race()
                self.leftovers = Leftovers(traffic, self.timeout)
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
            self.draining.now()
            try:
                yield
            finally:
                self.leftovers.stop_actors()
                self.leftovers.end_transactions()
                self._seen_changes = self.traffic.proxy.changes

    @property
    def caveats(self) -> list[str]:
        return [UNCOMMITTED] if self.leftovers.uncommitted else []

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

    def _restore(self) -> None:
        traffic, leftovers = self.traffic, self.leftovers
        used_by_check = traffic.proxy.changes != self._seen_changes
        with ExitStack() as stack:
            if used_by_check or self.background or leftovers.in_sessions:
                stack.enter_context(traffic.held())
                self.draining.now()
                leftovers.end_transactions()
                leftovers.clear_sessions()
            self.snapshot.restore()
            for service, saved in self._saved:
                service.restore(saved)
