"""Postgres as a service of the engine: what waits for its turn, and what a step has touched."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import psycopg

from pytest_publishrace.clock import poll_until
from pytest_publishrace.engine.footprint import NOTHING, Footprint
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.service import Changes, Offer, Operation, Outcome, Service
from pytest_publishrace.engine.verdict import Assumption, Note
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.gates import Gates
from pytest_publishrace.postgres.insides import Insides
from pytest_publishrace.postgres.leftovers import Leftovers
from pytest_publishrace.postgres.locks import Locks
from pytest_publishrace.postgres.monitor import Monitor
from pytest_publishrace.postgres.operations import Sent, Statement
from pytest_publishrace.postgres.passing import Passing
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.postgres.proxy.statements import Kind
from pytest_publishrace.postgres.snapshot import Snapshot
from pytest_publishrace.postgres.waits import LockWaits

if TYPE_CHECKING:
    from pytest_publishrace.postgres.database import RaceDb

Connection = psycopg.Connection[Any]
_RANDOM = re.compile(rb"\brandom\s*\(|\btablesample\b", re.IGNORECASE)


@dataclass(slots=True, eq=False)
class Use:
    """What a run knows about one connection's present transaction."""

    last: Sent | None = None
    worked: bool = False
    has_snapshot: bool = False
    unscheduled: bool = False
    locks: Locks = field(default_factory=Locks)
    begin: bytes = b""
    rows_written: int = 0

    @property
    def lane(self) -> int | None:
        return self.last.lane if self.last else None

    def forget(self) -> None:
        self.worked, self.locks = False, Locks()


class Postgres(Service):
    def __init__(self, db: RaceDb, for_monitor: Connection, for_snapshot: Connection) -> None:
        self._db, self._for_monitor, self._for_snapshot = db, for_monitor, for_snapshot
        self.proxy, self.can_signal = db.proxy, db.address.ours
        self.servers = db.address.port, f"{db.address.host}/.s.PGSQL.{db.address.port}"
        self.uses: dict[Link, Use] = {}
        self.is_racing = False
        self._join(Habits(5))

    def _join(self, habits: Habits) -> None:
        self.habits, self.monitor = habits, Monitor(self._for_monitor, habits.resources)
        self.followed_by_a_disconnect: set[int] = set()
        """Their replies are steps, so that others can meet the locks that a disconnect frees."""
        self.written = 0
        """The tables that statements through the proxy may have written."""
        self._looked_at: set[int] = set()
        self._gates = Gates(self._for_snapshot, self.monitor)
        self.insides = Insides(self, self._gates)

    # Between runs

    @contextmanager
    def saved(self) -> Iterator[Callable[[], None]]:
        with closing(Snapshot(self._for_snapshot)) as self._snapshot, closing(self._gates):
            yield self._snapshot.restore

    @contextmanager
    def racing(self, habits: Habits) -> Iterator[None]:
        self._join(habits)
        self._leftovers = Leftovers(self)
        if self._leftovers.uncommitted:
            habits.remark(Note.UNCOMMITTED)
        self._has_a_lock_timeout = self.monitor.has_a_lock_timeout()
        self.is_racing = True
        try:
            yield
        finally:
            self.is_racing = False

    def before_run(self) -> None:
        if self.habits.splits:
            self._gates.install()

    def changes(self) -> Changes:
        return self._snapshot.changes()

    def advance(self, delta: timedelta) -> None:
        self._db.advance(delta)

    @contextmanager
    def audited(self) -> Iterator[None]:
        before, uses = self.changes(), self._db.direct_uses
        yield
        after = self.changes() if uses == self._db.direct_uses else before
        changed = (name for name in {*before, *after} if before.get(name) != after.get(name))
        if unseen := sorted(n for n in changed if not self.monitor.bit_of(n) & self.written):
            self.habits.remark(Assumption.BYPASS, f"to {', '.join(unseen)}")

    def needs_cleaning(self) -> bool:
        return self.proxy.changes != self._seen_changes or self._leftovers.in_sessions

    def clean_up(self, after_check: bool) -> None:
        self.insides.cancel_all()
        self._leftovers.end_transactions()
        if after_check:
            self._leftovers.clear_sessions()
        elif self.written == -1:  # nobody looked at the locks
            self._leftovers.may_include_advisory_locks = True
        self._seen_changes = self.proxy.changes

    # While operations are held

    @contextmanager
    def held(self, offer: Offer, wake: Callable[[], None]) -> Iterator[None]:
        self.offer, self.uses = offer, {}
        self.waits, self.passing = LockWaits(self), Passing(self)
        self._seen_changes = -1
        with self.proxy.borrowed(self._must_wait):
            try:
                yield
            finally:
                self.waits.let_all_continue()
                for link in list(self.insides.passages):
                    self.insides.let_go(link)

    def fileno(self) -> int:
        return self.proxy.fileno()

    def poll(self, seconds: float = 0.0) -> bool:
        heard = self.proxy.poll(seconds)
        self.passing.collect()
        if failure := self.proxy.failure:
            self.proxy.failure = ""
            raise PublishraceError(failure)
        return heard

    def wait(self, done: Callable[[], object], seconds: float) -> bool:
        return poll_until(done, seconds, self.poll)

    def clients(self) -> Iterable[int]:
        return (link.peer_port for link in self.proxy.links if link.client)

    def is_busy(self, for_long: bool) -> bool:
        busy = self.proxy.busy.difference(self.waits.links)
        blocked = (link.pid and self.monitor.blockers(link.pid) for link in busy)
        return bool(busy) and not (for_long and all(blocked))

    def before_step(self) -> None:
        self._direct = self._db.direct_uses, self._db.direct_writes
        self._stepped: Sent | None = None
        self._kept_its_locks = False
        self.waits.keep_in_order()

    def after_step(self, alone: bool) -> tuple[Footprint, list[tuple[Operation, Outcome]]]:
        stepped, unchanged = self._stepped, alone and self._kept_its_locks and not self.has_woken()
        woken = [] if unchanged else self.waits.wake()
        self.waits.let_all_continue()
        self._note_side_doors()
        # Closing a connection is no step, but it ends a transaction and frees advisory locks.
        released = NOTHING
        for link, use in self.uses.items():
            if link.closed and (use.locks.wrote or use.locks.advisory or use.locks.unknown):
                released = released.union(use.locks.of_rollback())
                use.forget()
        is_news = stepped and stepped.signature not in self.followed_by_a_disconnect
        if stepped and is_news and released != NOTHING and stepped.kind == "sql":
            self.followed_by_a_disconnect.add(stepped.signature)
            self.habits.lessons += 1
        return released, woken

    def has_woken(self) -> bool:
        return not all(link.busy for link in self.waits.links)

    def abandon(self, lanes: Collection[int]) -> None:
        for link, use in list(self.uses.items()):
            is_in_other_hands = link.in_transaction and not use.worked
            if use.lane in lanes and not (link.busy or link.closed or is_in_other_hands):
                self.end_session(link)

    def hang_up(self) -> None:
        self.waits.let_all_continue()
        self.insides.cancel_all()
        self._leftovers.sever_waits()

    # For the operations

    def use_of(self, link: Link) -> Use:
        return self.uses.get(link) or self.uses.setdefault(link, Use())

    def locks_of(self, link: Link, with_isolation: bool = False) -> Locks:
        locks, use = self.monitor.locks(link.pid), self.use_of(link)
        in_a_block = link.in_transaction and not (link.uncommitted or link.is_paused_midway)
        if not with_isolation or use.has_snapshot or not in_a_block:
            return locks
        isolation = link.ask(b"SHOW transaction_isolation")
        link.pump()
        self.wait(lambda: not link.busy, self.habits.limit)
        return locks._replace(keeps_snapshot=b"read committed" not in isolation.first_row)

    def note(self, sent: Sent, footprint: Footprint, before: Locks) -> None:
        """A scheduled request has been answered."""
        link, request, locks = sent.link, sent.request, sent.use.locks
        self._stepped = self._stepped or sent
        self.written |= footprint.writes if footprint.writes < 0 else locks.written
        undid = request.error or b"ROLLBACK" in request.tags or b"COMMIT" in request.tags
        self._kept_its_locks = link.in_transaction and not before.advisory and not undid
        if sent.kind == "sql" and sent.signature not in self._looked_at:
            self._looked_at.add(sent.signature)
            if _RANDOM.search(sent.whole.sql.encode()):
                self.habits.remark(Note.CHANCE, sent.whole.sql)

    def may_time_out(self, sent: Sent) -> bool:
        """Before it is sent: whether the fault "lock_timeout" could end a wait of it."""
        link, is_its_own = sent.link, self.insides.reach_of(sent).names_lock_timeout
        if not (is_its_own or self._has_a_lock_timeout or link.names_lock_timeout):
            return False
        if "lock_timeout" not in self.habits.faults or self.insides.catches(sent, "timeout"):
            self.habits.remark(Note.NOT_FIRED, "lock_timeout")
            return False
        if is_its_own or link.is_paused_midway:
            return is_its_own
        setting = link.ask(b"SHOW lock_timeout")
        link.pump()
        self.wait(lambda: not link.busy, self.habits.limit)
        return setting.first_row[11:] != b"0"

    def flush_notifications(self) -> None:
        for link in list(self.proxy.links):
            if link.listening and not link.busy and not link.in_transaction:
                link.ping()
                link.pump()

    def end_session(self, link: Link) -> None:
        use = self.use_of(link)
        self.insides.cancel(link)
        link.roll_back(chain=False)
        if use.locks.advisory:
            link.inject(b"SELECT pg_advisory_unlock_all()")
        link.pump()
        self.wait(lambda: not link.busy, self.habits.limit)
        use.forget()

    def _note_side_doors(self) -> None:
        """Locks say nothing about these ways for actors to affect each other."""
        db, habits, (uses, writes) = self._db, self.habits, self._direct
        if db.direct_uses > uses:
            habits.acts_unseen = True
            habits.stop_pruning("an actor uses race_db itself")
        if db.direct_uses > uses + 1 and db.direct_writes > writes:
            habits.remark(Assumption.BYPASS, "those of race_db.execute")
        if any(link.listening for link in self.proxy.links):
            habits.stop_pruning("a connection listens for notifications")

    def _must_wait(self, link: Link, request: Request) -> bool:
        use, kind = self.use_of(link), request.shape.kind
        if not link.in_transaction:
            use.worked = use.has_snapshot = use.unscheduled = False
            use.begin, use.rows_written = b"", 0
            if self.is_racing:
                self._leftovers.note_idle(link)
        if kind in (Kind.WORK, Kind.PING) and self.is_racing:
            self.proxy.failure = self.proxy.failure or link.other_database
        if use.unscheduled and use.last and (kind is Kind.END or not request.statement):
            self.passing.measure(use.last)
        if use.unscheduled or request.shape.signature in self.habits.housekeeping:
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
            if kind is Kind.BEGIN:
                use.begin = request.statement.sql
        if waits:
            self.offer(Statement(self, link, request))
        return waits
