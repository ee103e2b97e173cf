"""The `race` fixture's object. It works without pytest too."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from typing import TYPE_CHECKING, Protocol, Self, TypeVar, cast

from pytest_publishrace.engine.actors import Actors, by_name
from pytest_publishrace.engine.background import Background
from pytest_publishrace.engine.budget import Budget
from pytest_publishrace.engine.burst import burst
from pytest_publishrace.engine.drain import Drain
from pytest_publishrace.engine.explore import Exploration
from pytest_publishrace.engine.faults import FAULTS
from pytest_publishrace.engine.host import Host
from pytest_publishrace.engine.loops import NOT_AWAITED, Loop, Pending
from pytest_publishrace.engine.runs import Check, Runs
from pytest_publishrace.engine.search.model import LATE_REPLY
from pytest_publishrace.engine.search.schedule import Schedule, parse
from pytest_publishrace.engine.service import Service
from pytest_publishrace.engine.services import Services
from pytest_publishrace.engine.setting import Hook, Options, Setting
from pytest_publishrace.engine.traffic import Traffic
from pytest_publishrace.engine.verdict import Note, Remark, Report
from pytest_publishrace.errors import PublishraceError, RaceFound

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
Texts = str | Sequence[str] | None
MOST_IN_A_BURST, MOST_IN_ORDER = 256, 8
TIMEOUT = 5.0


class Database(Protocol):
    def service(self) -> AbstractContextManager[Service]: ...


class Race:
    def __init__(self, db: Database, services: Services | None = None, host: Host | None = None):
        self._loop, self._host, self._cleanup = Loop(), host or Host(), ExitStack()
        self._services = Services() if services is None else services
        self._services.loop = self._loop
        self._database = self._cleanup.enter_context(db.service())
        self._pending: list[Pending[Report]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._services.loop = None
        self._loop.close()
        self._cleanup.close()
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
        settle(self._database, self._services, timeout)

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
        works = by_name(actors, 2, MOST_IN_A_BURST, "burst")
        setting = self._setting(works, check, Options(timeout, reset))
        return self._conduct("burst", setting, lambda: burst(setting, check, rounds))

    def explore(
        self,
        actors: Actors,
        check: Check | None = None,
        *,
        reset: Hook | None = None,
        budget: int | None = None,
        faults: Texts = (),
        on_freeze: Hook | None = None,
        timeout: float = TIMEOUT,
        prune: bool = True,
        background: Texts = (),
        polls: Texts = (),
    ) -> Report:
        """Run the actors once for each distinct order of their steps, simplest first."""
        __tracebackhide__ = True
        _require_count("budget", 1 if budget is None else budget)
        chosen = _texts("faults", faults)
        if unknown := [fault for fault in chosen if fault not in FAULTS]:
            raise PublishraceError(
                f"Unknown fault {unknown[0]!r}. Choose from {', '.join(FAULTS)}."
            )
        if chosen and check is None:
            raise PublishraceError(
                "Faults need a `check`: no serial order has one to compare with."
            )
        named = _texts("background", background), _texts("polls", polls)
        works, host = by_name(actors, 1, MOST_IN_ORDER, "explore"), self._host
        setting = self._setting(works, check, Options(timeout, reset, on_freeze, prune, *named))

        def search() -> Report:
            __tracebackhide__ = True
            runs = Runs(setting, check)
            exploration = Exploration(
                runs, Budget.of(budget), chosen, host.share(), host.on_progress
            )
            asked_for, last = (
                text and parse(text) for text in (host.asked_for(), host.last_failure())
            )
            if asked_for and not _suits(asked_for, len(works), chosen):
                runs.report.remarks.append(Remark(Note.UNSUITED, str(asked_for)))
            elif asked_for and exploration.replay(asked_for):
                return runs.report
            if last and _suits(last, len(works), chosen):
                exploration.try_first(last)
            return exploration.run()

        return self._conduct("explore", setting, search)

    def replay(
        self,
        schedule: str,
        actors: Actors,
        check: Check | None = None,
        *,
        reset: Hook | None = None,
        on_freeze: Hook | None = None,
        timeout: float = TIMEOUT,
        background: Texts = (),
        polls: Texts = (),
    ) -> Report:
        """Run one order again. If it no longer fits the code, say so and explore instead."""
        __tracebackhide__ = True
        order, works = parse(schedule), by_name(actors, 1, MOST_IN_ORDER, "replay")
        if order.actors != len(works):
            raise PublishraceError(
                f"The schedule does not fit: it is for {order.actors} actors, not {len(works)}."
            )
        named = _texts("background", background), _texts("polls", polls)
        setting = self._setting(works, check, Options(timeout, reset, on_freeze, True, *named))

        def again() -> Report:
            __tracebackhide__ = True
            runs = Runs(setting, check)
            faults = [choice.fault for choice in order.choices if choice.fault in FAULTS]
            exploration = Exploration(runs, Budget(), faults, None, self._host.on_progress)
            return runs.report if exploration.replay(order) else exploration.run()

        return self._conduct("replay", setting, again)

    def _setting(self, works: dict[str, Hook], check: Check | None, options: Options) -> Setting:
        hooks = {"check": check, "reset": options.reset, "on_freeze": options.on_freeze}
        for name, hook in hooks.items():
            if hook is not None and not callable(hook):
                raise PublishraceError(f"`{name}` must be a function, not {type(hook).__name__}.")
        if not isinstance(options.timeout, int | float) or not 0 < options.timeout < 10**6:
            raise PublishraceError(
                f"`timeout` must be a positive number of seconds, not {options.timeout!r}."
            )
        return Setting(self._database, self._services, self._loop, works, options)

    def _conduct(self, method: str, setting: Setting, race: Callable[[], Report]) -> Report:
        __tracebackhide__ = True

        def conduct() -> Report:
            __tracebackhide__ = True
            try:
                with setting:
                    report = race()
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


def settle(database: Service, others: Services, timeout: float = TIMEOUT) -> None:
    proxied = [database, *(service for service in others if service.servers)]
    with closing(Traffic(proxied, others.activity)) as traffic:
        drain = Drain(traffic, Background(), timeout)
        with drain.holding():
            drain.now()


def _texts(name: str, given: Texts) -> list[str]:
    texts = [given] if isinstance(given, str) else given or []
    texts = list(texts) if isinstance(texts, Iterable) else [""]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise PublishraceError(f"`{name}` takes strings that are not empty, not {given!r}.")
    return texts


def _require_count(name: str, value: int) -> None:
    if not isinstance(value, int) or value < 1:
        raise PublishraceError(f"`{name}` must be a whole number, at least 1, not {value!r}.")


def _suits(schedule: Schedule, actors: int, faults: Sequence[str]) -> bool:
    return schedule.actors == actors and all(
        c.fault in ("", LATE_REPLY, *faults) for c in schedule.choices
    )
