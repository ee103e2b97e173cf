"""Who is still at work, and whose timer is running. Only this module tells the engine the time.

On Linux this is read from the state of each thread, so a busy machine changes nothing.
Elsewhere, and beside a thread that never rests, a stretch of silence has to do.
"""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from pytest_publishrace import clock
from pytest_publishrace.engine import proc
from pytest_publishrace.engine.peers import Peers
from pytest_publishrace.engine.proc import Wait

HORIZON = 1.5
"""Work that nobody waits for is awaited if its timer is this near."""
LONGEST_COURTESY = 0.5
Mark = dict[int, int]
"""CPU used so far by each thread of this process, and by each peer."""


class Timer(NamedTuple):
    thread: int
    due: float
    kind: Wait
    is_local: bool


class Activity:
    def __init__(self) -> None:
        self.exact = proc.AVAILABLE
        self.peers = Peers()
        self._pid = os.getpid()
        self._at_rest: tuple[Collection[int], list[int]] = (), []

    def now(self) -> float:
        return clock.monotonic()

    def is_idle(self, ours: Collection[int]) -> bool:
        """No thread can run, here or in a peer, and none ran while we looked."""
        before = self._times(ours)
        for pid in self._pid, *self.peers.pids:
            threads = proc.threads_of(pid)
            if any(proc.is_runnable(pid, thread) for thread in threads if thread not in ours):
                return False
            if not threads:
                self.peers.pids.discard(pid)
            elif pid != self._pid:  # a worker may hand its job to a child that has yet to connect
                children = proc.children_of(pid, threads)
                self.peers.pids |= set() if self._pid in children else children
        self._at_rest = ours, before
        return self._times(ours) == before

    def mark(self, ours: Collection[int]) -> Mark:
        used = proc.thread_time if proc.AVAILABLE else bool
        ids = (thread.native_id or 0 for thread in threading.enumerate())
        threads = {thread: used(thread) for thread in ids if thread not in ours}
        return threads | {pid: proc.process_time(pid) for pid in self.peers.pids}

    def timers(self, marked: Iterable[int]) -> list[Timer]:
        """Of these threads and peers. A timeout on a socket is none: it brings no work.

        One that has fired since the application was last seen idle counts as due now.
        """
        timers, now, has_fired = [], self.now(), False
        for one in marked:
            is_local = one not in self.peers.pids
            pid = self._pid if is_local else one
            for thread in [one] if is_local else proc.threads_of(one):
                if not (sleep := proc.sleep_of(pid, thread)):
                    has_fired = has_fired or proc.is_runnable(pid, thread)
                elif sleep.alarm is not None and sleep.kind is not Wait.SOCKET:
                    timers.append(Timer(thread, now + sleep.alarm, sleep.kind, is_local))
        ours, times = self._at_rest
        has_fired = self.exact and (has_fired or self._times(ours) != times)
        return timers + [Timer(0, now, Wait.LOOP, False)] * has_fired

    def sender(self, port: int | None, threads: Iterable[int]) -> int | None:
        """The one among `threads` that waits for an answer on `port`."""
        descriptor = self.peers.descriptor(port) if port and proc.AVAILABLE else None
        for thread in threads if descriptor is not None else ():
            sleep = proc.sleep_of(self._pid, thread)
            if sleep and descriptor in sleep.descriptors:
                return thread
        return None

    def give_way(self, threads: Callable[[], Iterable[int]]) -> None:
        """Called by an actor: return once these have had their chance to run."""
        if not proc.AVAILABLE:
            return time.sleep(0.001)
        deadline = self.now() + LONGEST_COURTESY
        while self.now() < deadline and any(proc.is_runnable(self._pid, t) for t in threads()):
            os.sched_yield()  # asleep, this actor would pass for one that has fallen silent

    def _times(self, ours: Collection[int]) -> list[int]:
        own = (thread for thread in proc.threads_of(self._pid) if thread not in ours)
        return [*map(proc.thread_time, own), *map(proc.process_time, self.peers.pids)]


def movers(before: Mark, after: Mark) -> list[int]:
    return [one for one, used in after.items() if used != before.get(one)]
