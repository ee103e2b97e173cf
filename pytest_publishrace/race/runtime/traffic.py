"""Everything the application asks of the world during a race, waiting for its turn."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.locks import NOTHING, Footprint
from pytest_publishrace.postgres.monitor import Monitor
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.relay import Proxy
from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.postgres.proxy.statements import Kind
from pytest_publishrace.race.outside import Call
from pytest_publishrace.race.runtime.activity import Activity
from pytest_publishrace.race.runtime.actors import Actor
from pytest_publishrace.race.runtime.tickets import HeldCall, Ticket, Use

SILENCE = 0.02
"""Seconds without traffic that count as idle, where threads cannot be watched."""


class Traffic:
    def __init__(self, proxy: Proxy, monitor: Monitor, activity: Activity) -> None:
        self.proxy, self.monitor, self.activity = proxy, monitor, activity
        self.actors: list[Actor] = []
        self.arrivals: deque[Ticket] = deque()
        self.uses: dict[Link, Use] = {}
        self.housekeeping: set[int] = set()
        """Signatures that were found to come and go without touching a table."""
        self._runs = 0
        self.saw_lock_timeout = False
        self.has_seen_sql = False
        """Until then, a server in another process may be at work without our knowing of it."""
        self.statements: set[int] = set()
        """Signatures of all that have waited here, since this was last cleared."""
        self.unscheduled: set[int] = set()
        """The same, for the rest of a transaction that was let pass."""
        self.let_through: deque[Request] = deque(maxlen=100)
        """The latest requests that were sent on unscheduled."""
        self._calls: list[HeldCall] = []
        self._holding = False
        self._guard = threading.Lock()

    def make_call(self, service: str, action: str, detail: str, peer_port: int | None) -> Call:
        return HeldCall(partial(self._hold, self._runs), service, action, detail, peer_port)

    def _hold(self, run: int, ticket: Ticket) -> bool:
        with self._guard:
            if not self._holding or run != self._runs or not ticket.call:
                return False
            self._calls.append(ticket.call)
            self.arrivals.append(ticket)
        self.proxy.wake()
        return True

    @contextmanager
    def held(self) -> Iterator[None]:
        """Nothing passes in here unless it is let go."""
        self.uses = {}
        with self.proxy.borrowed(self._must_wait):
            self._runs += 1
            self._holding = True
            try:
                yield
            finally:
                with self._guard:
                    self._holding = False
                    self.arrivals.clear()
                while self._calls:
                    self._calls.pop().let_go()

    def let_pass(self, ticket: Ticket, whole_transaction: bool = True) -> None:
        """Send it on unscheduled."""
        if ticket.call:
            ticket.call.let_go()
        elif (link := ticket.link) and link.parked:
            self.uses[link].unscheduled, self.uses[link].worked = whole_transaction, True
            request = link.start(hold_commit=False)
            if whole_transaction:
                self.let_through.append(request)
            link.let_go()

    def take_arrivals(self) -> list[Ticket]:
        return [self.arrivals.popleft() for _ in range(len(self.arrivals))]

    def awaits_follow_up(self) -> bool:
        return any(call.awaits_follow_up() for call in self._calls)

    def drop_calls(self) -> None:
        while self._calls:
            call = self._calls.pop()
            call.dropped = True
            call.let_go()

    def flush_notifications(self) -> None:
        for link in list(self.proxy.links):
            if link.listening and not link.busy and not link.in_transaction:
                link.ping()
                link.pump()

    def closed_with_locks(self) -> Footprint:
        """Closing a connection is no step, but it ends a transaction and frees advisory locks."""
        footprint = NOTHING
        for link, use in self.uses.items():
            if link.closed and (use.locks.wrote or use.locks.advisory or use.locks.unknown):
                footprint = footprint.union(use.locks.of_rollback())
                use.forget()
        return footprint

    def poll(self, timeout: float) -> bool:
        if self.proxy.failure:
            raise PublishraceError(self.proxy.failure)
        return self.proxy.poll(timeout)

    def wait(self, done: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.poll(left)
        return True

    def our_threads(self) -> set[int]:
        resting = (actor.thread_id for actor in self.actors if not actor.running)
        return {threading.get_native_id(), self.proxy.thread.native_id or 0, *resting}

    def until_idle(self, seconds: float, scheduled: Collection[Link] = ()) -> bool:
        """Wait until all that the application has started has arrived here, or waits."""
        started = heard = time.monotonic()
        pause = 0.0
        while True:
            if self.poll(pause):
                heard = time.monotonic()
            waited = time.monotonic() - started
            pause = min(max(waited / 4, 0.00005), 0.005)
            busy = [link for link in self.proxy.busy if link not in scheduled]
            if not busy or (waited > 0.001 and all(self._is_blocked(link) for link in busy)):
                self.activity.meet(link.peer_port for link in self.proxy.links if link.client)
                if self.activity.exact:
                    idle = self.activity.is_idle(self.our_threads())
                else:
                    idle = time.monotonic() - heard > SILENCE
                if idle and not self.poll(0):
                    return True
            if waited > seconds:
                return False

    def _is_blocked(self, link: Link) -> bool:
        return bool(link.pid and self.monitor.blockers(link.pid))

    def _must_wait(self, link: Link, request: Request) -> bool:
        use = self.uses.get(link)
        if use is None:
            use = self.uses[link] = Use()
        if not link.in_transaction:
            use.worked = use.has_snapshot = use.unscheduled = False
            use.begin = b""
        kind, signature, _ = request.shape
        if kind in (Kind.WORK, Kind.PING):
            self.has_seen_sql = True
            self.proxy.failure = self.proxy.failure or link.other_database
            (self.unscheduled if use.unscheduled else self.statements).add(signature)
        if use.unscheduled or signature in self.housekeeping:
            return False
        if request.only_prepares:
            waits = kind is Kind.WORK  # parsing takes table locks, and the transaction's snapshot
        elif request.statement is None:  # a Sync of its own may be an implicit commit
            waits = request.ending == wire.SYNC and link.status == b"I" and use.locks.wrote
        elif kind is Kind.END:
            waits = use.worked
        elif kind is Kind.RESET:
            waits = bool(use.locks.advisory)
        else:
            waits = kind in (Kind.WORK, Kind.PING)
            if kind is Kind.SESSION and b"lock_timeout" in request.statement.sql:
                self.saw_lock_timeout = True
            elif kind is Kind.BEGIN:
                use.begin = request.statement.sql
        if waits:
            self.arrivals.append(Ticket(signature, link))
        return waits
