"""Statements that are sent on without being waited for: those of a burst, and background work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pytest_publishrace.engine.footprint import NOTHING
from pytest_publishrace.postgres.footprints import footprint_of, only_asks
from pytest_publishrace.postgres.locks import Locks
from pytest_publishrace.postgres.operations import Commit, Sent
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.statements import Kind

if TYPE_CHECKING:
    from pytest_publishrace.postgres.service import Postgres


class Passing:
    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self._on_their_way: dict[Link, Sent] = {}

    def send(self, sent: Sent, alone: bool) -> None:
        use, link = sent.use, sent.link
        use.last, use.worked, use.unscheduled = sent, True, not alone
        self._on_their_way[link] = sent
        link.start(hold_commit=sent.request.shape.kind is not Kind.END)
        link.pump()

    def collect(self) -> None:
        """Deliver the replies that have come."""
        for link in [link for link in self._on_their_way if not link.busy]:
            sent = self._on_their_way.pop(link)
            sent.wrote = sent.request.changed_rows
            sent.is_control = sent.request.shape.kind in (Kind.END, Kind.PING)
            if sent.use.unscheduled:
                self.measure(sent)
            else:
                self._postgres.written = -1
            if sent.wrote and link.uncommitted and not sent.use.unscheduled:
                self._postgres.offer(Commit(self._postgres, link, sent.request))
            else:
                link.let_go()

    def measure(self, first: Sent) -> None:
        """Credit the first statement of an unscheduled transaction with all that it has locked."""
        postgres, link, request = self._postgres, first.link, first.request
        if link.closed or request.only_prepares:
            return
        locks = postgres.locks_of(link)
        is_done = request.shape.kind is Kind.END
        own = NOTHING if is_done else footprint_of(request, link, Locks(), locks)
        first.footprint = first.footprint.union(own).union(locks.of_commit())
        first.wrote, first.only_asks = first.wrote or locks.wrote, only_asks(request, locks)
        postgres.written |= first.footprint.writes
