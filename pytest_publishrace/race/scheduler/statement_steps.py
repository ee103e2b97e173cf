"""Takes one lane's statement, or its implicit commit, to the server and back."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_publishrace.postgres.footprints import (
    ends_transaction,
    footprint_of,
    only_marks_a_savepoint,
)
from pytest_publishrace.postgres.locks import EVERYTHING, NOTHING, Footprint, Locks
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.statements import Kind
from pytest_publishrace.race.runtime.tickets import Use
from pytest_publishrace.race.runtime.traffic import Traffic
from pytest_publishrace.race.scheduler.lanes import Lane
from pytest_publishrace.race.scheduler.waiting import FIRST_LOOK, LockWaits


@dataclass(slots=True)
class Progress:
    """How far a statement got, and what it touched on the way."""

    footprint: Footprint = NOTHING
    locks: Locks | None = None
    committed: bool = False


class StatementSteps:
    def __init__(self, traffic: Traffic, waits: LockWaits, settle: Callable[[Lane], None]) -> None:
        self._traffic, self._waits, self._settle = traffic, waits, settle
        self._kept_its_locks = False

    def send(self, lane: Lane, link: Link, known: Locks | None, will_wait: bool) -> Progress:
        """`known` is what the same statement locked when it last had the same causes."""
        while link.parked and link.parked.only_prepares:
            # Drivers prepare only now and then, so that is part of the statement's step.
            progress = self._start(lane, link, None, FIRST_LOOK)
            if not self._statement_follows(lane, link):
                return progress if lane.blockers else Progress(EVERYTHING)
        return self._start(lane, link, known, 0.0001 if will_wait else FIRST_LOOK)

    def commit(self, lane: Lane, link: Link) -> Progress:
        lane.request = link.commit()
        link.pump()
        return self._follow(lane, link, None, FIRST_LOOK)

    def wake_waiters(self, others_moved: bool) -> dict[Lane, Footprint]:
        """Look at every waiter again, until none has moved."""
        woken: dict[Lane, Footprint] = {}
        kept_its_locks, self._kept_its_locks = self._kept_its_locks, False
        unchanged = kept_its_locks and not others_moved and not self._waits.any_has_ended()
        if not self._waits.lanes or unchanged:
            return woken
        moved = True
        while moved or self._waits.end_deadlock():
            moved = False
            for lane in list(self._waits.lanes):
                link, blockers = lane.link, lane.blockers
                if link and (self._waits.follow(lane, link, 0) or lane.blockers != blockers):
                    footprint = self._conclude(lane, link, None).footprint
                    if self._statement_follows(lane, link):
                        footprint = footprint.union(self.send(lane, link, None, False).footprint)
                    woken[lane], moved = woken.get(lane, NOTHING).union(footprint), True
        self._kept_its_locks = False
        return woken

    def _start(self, lane: Lane, link: Link, known: Locks | None, first_look: float) -> Progress:
        self._traffic.uses[link].owner, lane.link = lane.index, link
        plain = link.parked is not None and link.parked.shape.kind is Kind.END
        lane.request = link.start(hold_commit=not plain and (known is None or known.wrote))
        link.pump()
        return self._follow(lane, link, known, first_look)

    def _statement_follows(self, lane: Lane, link: Link) -> bool:
        request = lane.request
        if (
            lane.blockers
            or not request
            or not request.only_prepares
            or request.error
            or link.closed
        ):
            return False
        lane.link = None
        link.let_go()
        self._settle(lane)
        if follows := lane.ticket is not None and lane.ticket.link is link:
            lane.ticket = None
        return follows

    def _follow(self, lane: Lane, link: Link, known: Locks | None, first_look: float) -> Progress:
        ended = self._waits.follow(lane, link, first_look)
        advisory = self._traffic.uses[link].locks.advisory
        progress = self._conclude(lane, link, known if ended else None)
        request = lane.request
        undid = (
            not request or request.error or b"ROLLBACK" in request.tags or b"COMMIT" in request.tags
        )
        self._kept_its_locks = ended and link.in_transaction and not advisory and not undid
        return progress

    def _conclude(self, lane: Lane, link: Link, known: Locks | None) -> Progress:
        use, request, monitor = self._traffic.uses[link], lane.request, self._traffic.monitor
        assert request
        before = use.locks
        if lane.blockers:
            use.locks = monitor.locks(link.pid)
            commit = before.of_commit() if ends_transaction(request) else NOTHING
            return Progress(use.locks.of_statement(before).union(commit))
        if link.closed:
            return Progress(EVERYTHING)
        if request.only_prepares:
            return Progress()
        progress = Progress()
        if ends_transaction(request):
            progress.committed = (
                before.wrote and not request.error and request.tags != [b"ROLLBACK"]
            )
        elif not only_marks_a_savepoint(request):
            progress.locks = use.locks = known or self._locks(link, use)
            use.has_snapshot = True
        progress.footprint = footprint_of(request, link, before, use.locks)
        use.worked = True
        if link.uncommitted and (request.error or not use.locks.wrote):
            link.commit()
            link.pump()
            self._waits.follow(lane, link)
        if not link.in_transaction:
            use.worked = False
            use.locks = monitor.locks(link.pid) if use.locks.advisory else Locks()
        return progress

    def _locks(self, link: Link, use: Use) -> Locks:
        locks = self._traffic.monitor.locks(link.pid)
        if use.has_snapshot or link.uncommitted or not link.in_transaction or link.is_paused_midway:
            return locks
        isolation = link.ask(b"SHOW transaction_isolation")
        link.pump()
        self._traffic.wait(lambda: not link.busy, 5)
        return locks._replace(keeps_snapshot=b"read committed" not in isolation.first_row)
