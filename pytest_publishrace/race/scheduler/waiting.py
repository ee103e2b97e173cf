"""Statements that wait for locks: seeing them wait, waking them in order, ending deadlocks."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.race.runtime import threads
from pytest_publishrace.race.runtime.traffic import Traffic
from pytest_publishrace.race.scheduler.lanes import Lane, Stuck

FIRST_LOOK = 0.0005
"""Most statements have ended by then, and asking costs as much as a statement."""


class LockWaits:
    def __init__(self, traffic: Traffic, limit: float, can_signal: bool) -> None:
        self._traffic, self._limit, self._can_signal = traffic, limit, can_signal
        self.lanes: list[Lane] = []
        """Blocked, the longest waiter first."""
        self.left_to_chance = False
        """Several waiters woke together, and Postgres chose between them."""
        self._stopped: set[int] = set()

    def follow(self, lane: Lane, link: Link, first_look: float = FIRST_LOOK) -> bool:
        """Wait until the statement has ended or waits for a lock, and say whether it ended."""
        self._continue(link.pid)
        traffic, started, pause = self._traffic, time.monotonic(), first_look
        while not traffic.wait(lambda: not link.busy, pause):
            waited = time.monotonic() - started
            blockers = traffic.monitor.blockers(link.pid)
            if blockers and not link.victim and (waited > 1 or not self._will_let_go(blockers)):
                lane.blockers = blockers
                if lane not in self.lanes:
                    self.lanes.append(lane)
                return False
            if waited > self._limit:
                raise Stuck(f"A statement was still running after {self._limit:g} s.")
            pause = min(max(waited / 2, 0.0001), 0.02)
        lane.blockers = frozenset()
        if lane in self.lanes:
            self.lanes.remove(lane)
        return True

    def any_has_ended(self) -> bool:
        return not all(lane.link and lane.link.busy for lane in self.lanes)

    @contextmanager
    def waking_in_order(self) -> Iterator[None]:
        """Backends that wake together race for the row, so all but the first are kept asleep."""
        later = [lane.link.pid for lane in self.lanes[1:] if lane.link]
        self.left_to_chance = self.left_to_chance or (bool(later) and not self._can_signal)
        try:
            for pid in later if self._can_signal else ():
                self._stop(pid)
            yield
        finally:
            for pid in list(self._stopped):
                self._continue(pid)

    def end_deadlock(self) -> bool:
        """Postgres would take a second. The victim is always the one that closed the cycle."""
        waiters = {lane.link.pid: lane.link for lane in self.lanes if lane.link}
        if sum(bool(lane.blockers & waiters.keys()) for lane in self.lanes) < 2:
            return False
        holders = {pid: self._traffic.monitor.holders(pid) - {pid} for pid in waiters}
        for pid in reversed(waiters):
            reached, edge = set[int](), holders[pid]
            while edge - reached:
                reached |= edge
                edge = frozenset().union(*(holders.get(other, ()) for other in edge))
            if pid in reached:
                waiters[pid].victim = True
                waiters[pid].cancel()
                return True
        return False

    def _will_let_go(self, blockers: frozenset[int]) -> bool:
        """A blocker is exiting, or is background work that nothing holds up."""
        waiting = [lane.link for lane in self.lanes]
        for link in self._traffic.proxy.links:
            if link.pid in blockers and link not in waiting:
                use = self._traffic.uses.get(link)
                moving = link.busy or (use and use.unscheduled and link.in_transaction)
                if moving and not self._traffic.monitor.blockers(link.pid):
                    return True
        return False

    def _stop(self, pid: int) -> None:
        # One that is still on its way to sleep may hold a lock inside Postgres.
        for _ in range(1000):
            if not threads.is_runnable(pid, pid):
                break
            self._traffic.poll(0.0001)
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
            self._stopped.add(pid)

    def _continue(self, pid: int) -> None:
        if pid in self._stopped:
            self._stopped.remove(pid)
            with suppress(OSError):
                os.kill(pid, signal.SIGCONT)
