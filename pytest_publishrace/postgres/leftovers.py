"""Clears what a run leaves behind in sessions: transactions, advisory locks and LISTENs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.proxy.link import Link

if TYPE_CHECKING:
    from pytest_publishrace.postgres.service import Postgres


class Leftovers:
    """Made before the first run. What connections hold then is the application's to keep."""

    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self.may_include_advisory_locks = False
        links, monitor = list(postgres.proxy.links), postgres.monitor
        self._advisory_before = monitor.advisory_holders()
        self._listening_before = {link for link in links if link.listening}
        opened = [link for link in links if link.in_transaction]
        writing = {link for link in opened if monitor.locks(link.pid).wrote}
        self.uncommitted = {link for link in writing if not postgres.use_of(link).unscheduled}
        self._spared = writing | {
            link for link in opened if link.busy or link.pid in self._advisory_before
        }
        self.end_transactions()

    @property
    def in_sessions(self) -> bool:
        return self.may_include_advisory_locks or bool(self._new_listeners())

    def note_idle(self, link: Link) -> None:
        """The transaction that it had before the race is over."""
        self._spared.discard(link)
        if not (use := self._postgres.uses.get(link)) or use.lane is None:
            self.uncommitted.discard(link)

    def end_transactions(self) -> None:
        for link in list(self._postgres.proxy.links):
            use = self._postgres.uses.get(link)
            if link in self.uncommitted and use and use.lane is not None:
                raise PublishraceError(
                    "An actor used a connection that had uncommitted changes before the race. "
                    "Commit the set-up first: other connections cannot see it, and it cannot be "
                    "put back between runs."
                )
            if link.in_transaction and link not in self._spared and not link.busy:
                link.roll_back(chain=True)
                link.pump()
            if use and use.locks.advisory:
                self.may_include_advisory_locks = True
        self._wait_for_backends()

    def clear_sessions(self) -> None:
        holders = self._postgres.monitor.advisory_holders() - self._advisory_before
        listeners = self._new_listeners()
        for link in list(self._postgres.proxy.links):
            if link.pid in holders:
                link.inject(b"SELECT pg_advisory_unlock_all()")
            if link in listeners:
                link.listening = False
                link.inject(b"UNLISTEN *")
            link.pump()
        self._wait_for_backends()
        self.may_include_advisory_locks = False

    def sever_waits(self) -> None:
        self.may_include_advisory_locks = True
        for link in list(self._postgres.proxy.links):
            is_waiting = link.busy or link.holds_a_reply or link.listening
            if link.client and (link.parked or (is_waiting and link in self._postgres.uses)):
                if link.busy and link.key:
                    link.cancel()
                link.cut()

    def _new_listeners(self) -> set[Link]:
        listeners = {link for link in list(self._postgres.proxy.links) if link.listening}
        return listeners - self._listening_before

    def _wait_for_backends(self) -> None:
        postgres = self._postgres
        postgres.wait(lambda: postgres.proxy.busy <= self._spared, postgres.habits.timeout)
