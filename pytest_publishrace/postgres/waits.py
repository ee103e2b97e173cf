"""Statements that wait for locks: seeing them wait, waking them in order, ending deadlocks."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

from pytest_publishrace.clock import monotonic
from pytest_publishrace.engine import proc
from pytest_publishrace.engine.search.model import LATE_REPLY
from pytest_publishrace.engine.service import Holder, Operation, Outcome, Stuck
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.link import Link

if TYPE_CHECKING:
    from pytest_publishrace.postgres.operations import Sent
    from pytest_publishrace.postgres.service import Postgres

FIRST_LOOK = 0.0005
"""Most statements have ended by then, and asking costs as much as a statement."""
LONGEST_PASSING = 1.0
"""How long a lock of background work is waited for before it counts as held."""
_DEADLOCK = wire.error("40P01", "deadlock detected")
_TIMED_OUT = wire.error("55P03", "canceling statement due to lock timeout")


class LockWaits:
    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self.blocked: dict[Sent, frozenset[int]] = {}
        """With their blockers, the longest waiter first."""
        self._stopped: set[int] = set()

    @property
    def links(self) -> list[Link]:
        return [sent.link for sent in self.blocked]

    def follow(self, sent: Sent, will_wait: bool = False) -> tuple[Holder, ...]:
        """Wait until it has ended, or waits for a lock. Return who holds that."""
        if blockers := self._blockers_at_rest(sent.link, 0.0001 if will_wait else FIRST_LOOK):
            self.blocked[sent] = blockers
        else:
            self.blocked.pop(sent, None)
        holders = {link.pid: link for link in self._postgres.proxy.links}
        return tuple(self._holder(holders.get(pid)) for pid in blockers)

    def time_out(self, sent: Sent) -> None:
        """End its wait as lock_timeout would."""
        sent.link.victim = _TIMED_OUT
        sent.link.cancel()
        self.follow(sent)

    def keep_in_order(self) -> None:
        """Backends that wake together race for the row, so all but the first are kept asleep."""
        for link in self.links[1:]:
            if self._postgres.can_signal:
                self._stop(link.pid)
            else:
                self._postgres.habits.left_to_chance = True

    def wake(self) -> list[tuple[Operation, Outcome]]:
        """Look at every waiter again, until none has moved."""
        woken: list[tuple[Operation, Outcome]] = []
        moved = True
        while moved or self._end_deadlock():
            moved = False
            for sent, blockers in list(self.blocked.items()):
                if self._blockers_at_rest(sent.link, 0) != blockers:
                    woken.append((sent, sent.follow(LATE_REPLY, will_wait=True)))
                    moved = True
        return woken

    def let_all_continue(self) -> None:
        for pid in list(self._stopped):
            self._continue(pid)

    def _blockers_at_rest(self, link: Link, pause: float) -> frozenset[int]:
        self._continue(link.pid)
        postgres, started = self._postgres, monotonic()
        while not postgres.wait(lambda: not link.busy, pause):
            waited, blockers = monotonic() - started, postgres.monitor.blockers(link.pid)
            is_passing = waited < LONGEST_PASSING and self._will_let_go(blockers, link)
            if blockers and not link.victim and not is_passing:
                return blockers
            if waited > (limit := postgres.habits.limit):
                raise Stuck(f"A statement was still running after {limit:g} s.")
            pause = min(max(waited / 2, 0.0001), 0.02)
        return frozenset()

    def _holder(self, link: Link | None) -> Holder:
        use = self._postgres.uses.get(link) if link else None
        lane = use.lane if use and not use.unscheduled else None
        return Holder(lane, bool(link and not link.in_transaction))

    def _end_deadlock(self) -> bool:
        """Postgres would take a second. The victim is always the one that closed the cycle."""
        waiters = {link.pid: link for link in self.links}
        if sum(bool(blockers & waiters.keys()) for blockers in self.blocked.values()) < 2:
            return False
        if any(self._postgres.insides.catches(sent, "deadlock") for sent in self.blocked):
            return False  # no handler would catch our cancellation
        holders = {pid: self._postgres.monitor.holders(pid) - {pid} for pid in waiters}
        for pid in reversed(waiters):
            reached, edge = set[int](), holders[pid]
            while edge - reached:
                reached |= edge
                edge = frozenset().union(*(holders.get(other, ()) for other in edge))
            if pid in reached:
                waiters[pid].victim = _DEADLOCK
                waiters[pid].cancel()
                return True
        return False

    def _will_let_go(self, blockers: frozenset[int], waiter: Link) -> bool:
        """A blocker is exiting, or is background work that nothing holds up."""
        postgres, waiting = self._postgres, [waiter, *self.links]
        for link in postgres.proxy.links:
            if link.pid in blockers and link not in waiting:
                use = postgres.uses.get(link)
                moving = link.busy or (use and use.unscheduled and link.in_transaction)
                if moving and not postgres.monitor.blockers(link.pid):
                    return True
        return False

    def _stop(self, pid: int) -> None:
        # One that is still on its way to sleep may hold a lock inside Postgres.
        for _ in range(1000):
            if not proc.is_runnable(pid, pid):
                break
            self._postgres.proxy.poll(0.0001)
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
            self._stopped.add(pid)

    def _continue(self, pid: int) -> None:
        if pid in self._stopped:
            self._stopped.remove(pid)
            with suppress(OSError):
                os.kill(pid, signal.SIGCONT)
