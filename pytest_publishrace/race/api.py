"""The `race` fixture's object. It works without pytest too."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from pytest_publishrace.errors import PublishraceError, RaceFound
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.monitor import Monitor
from pytest_publishrace.race.burst import burst
from pytest_publishrace.race.explore import Exploration
from pytest_publishrace.race.host import Host
from pytest_publishrace.race.outside import Outside
from pytest_publishrace.race.report import Report
from pytest_publishrace.race.runtime.activity import Activity
from pytest_publishrace.race.runtime.actors import Actors, by_name
from pytest_publishrace.race.runtime.arena import Arena, Venue
from pytest_publishrace.race.runtime.draining import Draining
from pytest_publishrace.race.runtime.loops import NOT_AWAITED, Loop, Pending
from pytest_publishrace.race.runtime.traffic import Traffic
from pytest_publishrace.race.search.model import LATE_REPLY
from pytest_publishrace.race.search.schedule import FAULTS, Schedule, parse
from pytest_publishrace.race.trials import Check, Trials

if TYPE_CHECKING:
    import asyncio

    import psycopg

T = TypeVar("T")
Hook = Callable[[], Any]
MOST_IN_A_BURST, MOST_IN_ORDER = 256, 8
BUDGET, TIMEOUT = 2000, 5.0
FREEZE = timedelta(minutes=10)


class Race:
    def __init__(self, db: RaceDb, outside: Outside | None = None, host: Host | None = None):
        self._loop, self._host = Loop(), host or Host()
        self._venue = Venue(
            db, outside or Outside(), self._loop, Activity(), db.connect(), db.connect()
        )
        self._pending: list[Pending[Report]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._loop.close()
        self._venue.for_monitor.close()
        self._venue.for_snapshot.close()
        if error is None:
            self.require_awaited()

    def require_awaited(self) -> None:
        pending, self._pending = self._pending, []
        if not all(race.awaited for race in pending):
            raise PublishraceError(NOT_AWAITED)

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """Where a sync test's coroutine actors run. Set it if the application has its own."""
        return self._loop.get()

    @loop.setter
    def loop(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop.given = loop

    def run(self, awaitable: Awaitable[T]) -> T:
        """Await something on `loop` from a sync test, such as opening the application's pool."""
        if self.loop.is_running():
            return self._loop.submit(awaitable).result()
        return self.loop.run_until_complete(awaitable)

    def settle(self, timeout: float = TIMEOUT) -> None:
        """Outside a race: return when the application has nothing left to do."""
        settle(self._venue.db, self._venue.for_monitor, self._venue.activity, timeout)

    def burst(
        self,
        actors: Actors,
        check: Check | None = None,
        rounds: int = 50,
        *,
        reset: Hook | None = None,
        timeout: float = TIMEOUT,
    ) -> Report:
        """Release all actors from a barrier, `rounds` times, without ordering them."""
        __tracebackhide__ = True
        _require_count("rounds", rounds)
        arena = self._arena(by_name(actors, MOST_IN_A_BURST, "burst"), check, reset, timeout)
        return self._conduct("burst", arena, lambda: burst(arena, check, rounds))

    def explore(
        self,
        actors: Actors,
        check: Check | None = None,
        *,
        reset: Hook | None = None,
        budget: int = BUDGET,
        faults: Sequence[str] = (),
        on_freeze: Hook | None = None,
        timeout: float = TIMEOUT,
        prune: bool = True,
    ) -> Report:
        """Run the actors once for each distinct order of their steps, simplest first."""
        __tracebackhide__ = True
        _require_count("budget", budget)
        faults = [faults] if isinstance(faults, str) else list(faults)
        if unknown := [fault for fault in faults if fault not in FAULTS]:
            raise PublishraceError(
                f"Unknown fault {unknown[0]!r}. Choose from {', '.join(FAULTS)}."
            )
        if faults and check is None:
            raise PublishraceError(
                "Faults need a `check`: no serial order has one to compare with."
            )
        works = by_name(actors, MOST_IN_ORDER, "explore")
        arena, host = self._arena(works, check, reset, timeout), self._host

        def search() -> Report:
            __tracebackhide__ = True
            trials = self._trials(arena, check, on_freeze, prune)
            exploration = Exploration(trials, budget, faults, host.share(), host.on_progress)
            for text, is_asked_for in ((host.asked_for(), True), (host.last_failure(), False)):
                schedule = parse(text) if text else None
                if schedule and _suits(schedule, len(works), faults):
                    if is_asked_for and exploration.replay(schedule):
                        return trials.report
                    if not is_asked_for:
                        exploration.try_first(schedule)
            return exploration.run()

        return self._conduct("explore", arena, search)

    def replay(
        self,
        schedule: str,
        actors: Actors,
        check: Check | None = None,
        *,
        reset: Hook | None = None,
        on_freeze: Hook | None = None,
        timeout: float = TIMEOUT,
    ) -> Report:
        """Run one order again. If it no longer fits the code, say so and explore instead."""
        __tracebackhide__ = True
        order, works = parse(schedule), by_name(actors, MOST_IN_ORDER, "replay")
        if order.actors != len(works):
            raise PublishraceError(
                f"The schedule does not fit: it is for {order.actors} actors, not {len(works)}."
            )
        arena = self._arena(works, check, reset, timeout)

        def again() -> Report:
            __tracebackhide__ = True
            trials = self._trials(arena, check, on_freeze, prune=True)
            faults = [choice.fault for choice in order.choices if choice.fault in FAULTS]
            exploration = Exploration(trials, BUDGET, faults, None, self._host.on_progress)
            return trials.report if exploration.replay(order) else exploration.run()

        return self._conduct("replay", arena, again)

    def _arena(
        self, works: dict[str, Hook], check: Check | None, reset: Hook | None, timeout: float
    ) -> Arena:
        for name, hook in (("check", check), ("reset", reset)):
            if hook is not None and not callable(hook):
                raise PublishraceError(f"`{name}` must be a function, not {type(hook).__name__}.")
        if not isinstance(timeout, int | float) or not 0 < timeout < 10**6:
            raise PublishraceError(
                f"`timeout` must be a positive number of seconds, not {timeout!r}."
            )
        return Arena(self._venue, works, reset, timeout)

    def _trials(
        self, arena: Arena, check: Check | None, on_freeze: Hook | None, prune: bool
    ) -> Trials:
        pass_time = on_freeze or (lambda: arena.db.advance(FREEZE))
        return Trials(arena, check, lambda: self._loop.finish(pass_time()), prune)

    def _conduct(self, method: str, arena: Arena, race: Callable[[], Report]) -> Report:
        __tracebackhide__ = True

        def conduct() -> Report:
            __tracebackhide__ = True
            try:
                with arena:
                    report = race()
                    report.notes += arena.caveats
            except RaceFound as found:
                if command := self._host.on_failure(method, found):
                    found.args = (f"{found.args[0]}\n\n{command}",)
                raise
            self._host.on_pass(method, report)
            return report

        asyncio = sys.modules.get("asyncio")
        if running := asyncio and asyncio._get_running_loop():
            self._loop.given = running
            self._pending.append(Pending(conduct))
            return cast(Report, self._pending[-1])
        return conduct()


def settle(
    db: RaceDb,
    connection: psycopg.Connection[Any],
    activity: Activity | None = None,
    timeout: float = TIMEOUT,
) -> None:
    traffic = Traffic(db.proxy, Monitor(connection), activity or Activity())
    with traffic.held():
        Draining(traffic, timeout).now()


def _require_count(name: str, value: int) -> None:
    if not isinstance(value, int) or value < 1:
        raise PublishraceError(f"`{name}` must be a whole number, at least 1, not {value!r}.")


def _suits(schedule: Schedule, actors: int, faults: Sequence[str]) -> bool:
    return schedule.actors == actors and all(
        c.fault in ("", LATE_REPLY, *faults) for c in schedule.choices
    )
