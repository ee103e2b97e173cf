"""A statement, its further parts, its implicit commit and its reply, each as an operation."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from typing import TYPE_CHECKING

from pytest_publishrace.engine.footprint import EVERYTHING
from pytest_publishrace.engine.search.model import LATE_REPLY
from pytest_publishrace.engine.service import Operation, Outcome
from pytest_publishrace.postgres.footprints import (
    ends_transaction,
    footprint_of,
    footprint_so_far,
    only_asks,
    only_marks_a_savepoint,
)
from pytest_publishrace.postgres.locks import Locks
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.postgres.proxy.statements import Kind
from pytest_publishrace.postgres.proxy.values import first_row_of, numbers_of, parameters_of

if TYPE_CHECKING:
    from pytest_publishrace.postgres.insides import Passage
    from pytest_publishrace.postgres.service import Postgres

DEAD = "publishrace: this actor has crashed, so its statements no longer reach Postgres"
_COMMIT, _RESUME = zlib.crc32(b"implicit commit"), zlib.crc32(b"resume")
_NO_SUCH_THING = ("42P01", "42703", "42883", "42601", "42704", "3F000")


class Sent(Operation):
    """What they share: the request that the server answers, and what follows from that."""

    is_plain = True
    has_waited = False
    may_time_out = False
    held_at = ""
    """Where inside the statement this step ended."""

    def __init__(self, postgres: Postgres, link: Link, request: Request) -> None:
        self.postgres, self.link, self.request = postgres, link, request
        self.use, self.port = postgres.use_of(link), link.peer_port
        self.after = self.use.last if self.use.worked or link.holds_a_reply else None

    @property
    def error(self) -> str:
        error = None if self.held_at else self.request.error
        return "error {}: {}".format(*error) if error else ""

    @property
    def whole(self) -> Sent:
        """The operation that sent the request."""
        return self

    @property
    def is_malformed(self) -> bool:
        return bool(self.request.error and self.request.error[0] in _NO_SUCH_THING)

    @property
    def outcome(self) -> str:
        if self.held_at:
            return f"held {self.held_at}"
        request = self.request
        word, _, count = (request.tags[-1].decode() if request.tags else "").rpartition(" ")
        if request.error or not count.isdigit():
            return self.error or (_rows(request.rows) if request.rows else "")
        return _rows(int(count)) + ("" if word in ("SELECT", "FETCH") else " changed")

    @property
    def first_row(self) -> str:
        row = "" if self.request.error or self.held_at else first_row_of(self.request)
        return row and (f": ({row})" if self.request.rows == 1 else f", the first: ({row})")

    @property
    def answer(self) -> Hashable:
        if self.held_at:
            return ()
        return *self.request.tags, self.request.error and self.request.error[0]

    def refuse(self) -> None:
        self.postgres.end_session(self.link)
        self.link.refuse(DEAD)
        self.link.let_go()

    def follow(self, fault: str, known: Locks | None = None, will_wait: bool = False) -> Outcome:
        """Wait until the server has answered or waits for a lock, and see what that touched."""
        postgres, link, use, request = self.postgres, self.link, self.use, self.request
        use.last, before, committed = self, use.locks, False
        holders = postgres.waits.follow(self, will_wait)
        if holders and self.whole.may_time_out:
            self.faults = ("lock_timeout",)
            if fault == "lock_timeout":
                postgres.waits.time_out(self)
                outcome = self.follow("")
                self.faults = (fault,)
                return outcome
        if link.held_inside:
            return self._pause(before)
        if holders:
            use.locks, self.has_waited = postgres.locks_of(link), True
            footprint = use.locks.of_statement(before)
            if ends_transaction(request):
                footprint = footprint.union(before.of_commit())
            if link in postgres.insides.passages:
                footprint = footprint_so_far(request, before, use.locks)
            return Outcome(footprint, holders=holders, memo=(None, True))
        postgres.insides.leave(link)
        if link.closed or request.only_prepares:
            is_prelude = not link.closed and not request.error
            return self._conclude(Outcome(EVERYTHING, is_prelude=is_prelude), fault)
        memo, self.is_control = None, ends_transaction(request) or request.tags == [b"ROLLBACK"]
        if ends_transaction(request):
            committed = before.wrote and not request.error and request.tags != [b"ROLLBACK"]
        elif not only_marks_a_savepoint(request):
            use.locks = known or postgres.locks_of(link, with_isolation=True)
            use.has_snapshot, memo = True, (use.locks, False)
            self.only_asks = only_asks(request, use.locks)
            self.is_control = self.is_control or request.shape.kind is Kind.PING
            self.wrote = request.changed_rows or (
                bool(use.locks.written) and use.locks.has_xid > before.has_xid
            )
        footprint = footprint_of(request, link, before, use.locks)
        postgres.note(self, footprint, before)
        postgres.insides.look_at(self.whole, before)
        use.worked = True
        if link.uncommitted and (request.error or not use.locks.wrote):
            link.commit()
            link.pump()
            postgres.waits.follow(self)
        if not link.in_transaction:
            use.worked = False
            use.locks = postgres.locks_of(link) if use.locks.advisory else Locks()
        is_ping = request.shape.kind is Kind.PING and not link.in_transaction
        has_read = request.rows or any(tag.startswith(b"SELECT") for tag in request.tags)
        self.faults = ("lost_commit",) * committed
        self.faults += (LATE_REPLY,) * bool(
            (committed or has_read) and not link.uncommitted and not is_ping
        )
        return self._conclude(Outcome(footprint, memo=memo, is_prelude=is_ping), fault)

    def _pause(self, before: Locks) -> Outcome:
        postgres, use = self.postgres, self.use
        passage = postgres.insides.passages[self.link]
        use.locks, use.worked, self.held_at = postgres.locks_of(self.link), True, passage.place
        self.wrote = bool(use.locks.written) and use.locks.has_xid > before.has_xid
        self.is_plain, self.is_control = False, ends_transaction(self.request)
        postgres.written |= use.locks.written
        footprint = footprint_so_far(self.request, before, use.locks)
        return Outcome(footprint, next=Inside(postgres, passage))

    def _conclude(self, outcome: Outcome, fault: str) -> Outcome:
        postgres, link = self.postgres, self.link
        if link.uncommitted:
            return outcome._replace(next=Commit(postgres, link, self.request))
        is_late = fault == LATE_REPLY or self.signature in postgres.followed_by_a_disconnect
        if is_late and not outcome.is_prelude:
            return outcome._replace(next=Reply(postgres, link, self.request))
        postgres.flush_notifications()
        if fault == "lost_commit" and fault in self.faults:
            link.cut()
        else:
            link.let_go()
        return outcome


class Statement(Sent):
    def __init__(self, postgres: Postgres, link: Link, request: Request) -> None:
        super().__init__(postgres, link, request)
        self._statement = request.statement or request.parsed
        self.kind = "sql" if self._statement else "commit"  # a Sync of its own
        self.signature = request.shape.signature

    @property
    def values(self) -> int:
        return hash(self.request.values)

    @property
    def digest(self) -> int:
        return self.request.shape.digest

    @property
    def sql(self) -> str:
        return self._statement.sql.decode(errors="replace") if self._statement else ""

    @property
    def text(self) -> str:
        return self.sql or "(implicit commit)"

    @property
    def params(self) -> list[str]:
        return parameters_of(self.request)

    @property
    def numbers(self) -> Hashable:
        return numbers_of(self.request)

    def joins(self, prelude: Operation) -> bool:
        """Drivers prepare a statement, and pools ping, before some uses and not others."""
        if not isinstance(prelude, Sent) or prelude.link is not self.link:
            return False
        return prelude.request.only_prepares or self.request.shape.kind is not Kind.PING

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        link, use = self.link, self.use
        if link.parked is not self.request:  # its client was dropped meanwhile
            return Outcome(EVERYTHING)
        known, will_wait = memo if isinstance(memo, tuple) else (None, False)
        if not self.request.only_prepares:
            self.begin, use.begin = use.begin.decode(errors="replace"), b""
        if use.locks.advisory and not link.in_transaction and use.lane != self.lane:
            self.postgres.habits.stop_pruning("a pooled connection carries an advisory lock")
        is_plain_end = self.request.shape.kind is Kind.END
        self.may_time_out = self.postgres.may_time_out(self)
        self.postgres.insides.enter(self)
        link.start(hold_commit=not is_plain_end and (known is None or known.wrote))
        link.pump()
        return self.follow(fault, known, will_wait)

    def let_pass(self, alone: bool = False) -> None:
        if self.link.parked is self.request:
            self.postgres.passing.send(self, alone)


class Inside(Sent):
    """From one gate to the next, or to the end of the statement."""

    is_inside = True
    is_plain = False

    def __init__(self, postgres: Postgres, passage: Passage) -> None:
        super().__init__(postgres, passage.sent.link, passage.sent.request)
        self._whole = passage.sent
        self.kind = self._whole.kind
        self.signature = zlib.crc32(b"%d" % passage.points, self._whole.signature)

    @property
    def whole(self) -> Sent:
        return self._whole

    @property
    def text(self) -> str:
        return f"(goes on with) {self._whole.text}"

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        self.postgres.insides.go_on(self.link)
        return self.follow(fault, will_wait=memo == (None, True))

    def let_pass(self, alone: bool = False) -> None:
        self.postgres.written = -1
        self.postgres.insides.let_go(self.link)
        self.link.let_go()


class Commit(Sent):
    kind = "commit"
    signature = _COMMIT
    text = "(implicit commit)"

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        self.may_time_out = isinstance(self.after, Sent) and self.after.whole.may_time_out
        self.postgres.insides.enter(self)
        self.request = self.link.commit()
        self.link.pump()
        return self.follow(fault)

    def let_pass(self, alone: bool = False) -> None:
        self.link.let_go()


class Reply(Sent):
    kind = "resume"
    signature = _RESUME

    @property
    def text(self) -> str:
        if not (isinstance(self.after, Sent) and self.after.has_waited):
            return "(gets the reply)"
        return "(stops waiting)" if self.request.error else "(gets the lock)"

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        self.postgres.flush_notifications()
        self.link.let_go()
        return Outcome()


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"
