"""Tells when the application has nothing left to do, and which thread sent a request.

On Linux this is read from the state of each thread, so a busy machine changes nothing.
Elsewhere, and beside a thread that never rests, a stretch of silence has to do.
"""

import ctypes
import os
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from pytest_publishrace.race.runtime import threads

LONGEST_ALARM = 1.5
"""A timer that is further away than this is not waited for."""
UNKNOWN_ALARM = 0.1
_libc = ctypes.PyDLL(None)


class Activity:
    """It outlives a race, as the application's connections do."""

    def __init__(self) -> None:
        self.exact = threads.AVAILABLE
        self.peers: set[int] = set()
        """Other processes that have a connection to us."""
        self._pid = os.getpid()
        self._strangers: set[int] = set()
        self._next_look = 0.0
        self.longest_alarm = 0.0
        """The longest wait that `next_alarms` has named: about one period of the slowest poller."""
        self._descriptors: dict[int, int | None] = {}

    def meet(self, ports: Iterable[int]) -> None:
        """Find out who is behind each of these client ports."""
        ports = set(ports)
        self._descriptors = {port: fd for port, fd in self._descriptors.items() if port in ports}
        if new := ports - self._descriptors.keys():
            ours = _own_ports()
            self._descriptors |= {port: ours.get(port) for port in new}
            self._strangers |= new - ours.keys()
        self._strangers &= ports
        # A look takes milliseconds, and some servers connect anew for each request.
        if (
            self.exact
            and self._strangers
            and (not self.peers or time.monotonic() > self._next_look)
        ):
            self._find_peers(self._strangers)
            self._strangers, self._next_look = set(), time.monotonic() + 1

    def is_idle(self, ignored: Collection[int]) -> bool:
        """No thread can run, and none ran while we looked."""
        own = [thread for thread in threads.threads_of(self._pid) if thread not in ignored]
        before = self._times(own)
        if any(threads.is_runnable(self._pid, thread) for thread in own):
            return False
        for pid in list(self.peers):
            theirs = threads.threads_of(pid)
            if not theirs:
                self.peers.discard(pid)
            elif any(threads.is_runnable(pid, thread) for thread in theirs):
                return False
        own = [thread for thread in threads.threads_of(self._pid) if thread not in ignored]
        return self._times(own) == before

    def thread_times(self, ignored: Collection[int]) -> dict[int, int]:
        """CPU used by each Python thread, which shows later which of them have run."""
        ids = (thread.native_id or 0 for thread in threading.enumerate())
        clock = threads.thread_time if threads.AVAILABLE else bool
        return {thread: clock(thread) for thread in ids if thread not in ignored}

    def sender(self, port: int | None, candidates: Iterable[int]) -> int | None:
        """The thread of this process that waits for an answer on `port`."""
        if not port or not threads.AVAILABLE:
            return None
        descriptor = (
            self._descriptors[port] if port in self._descriptors else _own_ports().get(port)
        )
        for thread in candidates if descriptor is not None else ():
            sleep = threads.sleep_of(self._pid, thread)
            if sleep and descriptor in sleep.descriptors:
                return thread
        return None

    def sleeps_for(self, thread: int) -> float:
        """What is left of a thread's time.sleep."""
        sleep = threads.sleep_of(self._pid, thread)
        return sleep.alarm or 0.0 if sleep and sleep.plain else 0.0

    def next_alarms(self, own: Iterable[int], longest: float = LONGEST_ALARM) -> float:
        """How long until the near timers of these threads, and of the peers, have all fired."""
        watched = [(self._pid, thread) for thread in own]
        watched += [(pid, thread) for pid in self.peers for thread in threads.threads_of(pid)]
        sleeps = (threads.sleep_of(pid, thread) for pid, thread in watched)
        alarms = [sleep.alarm if sleep else UNKNOWN_ALARM for sleep in sleeps]
        if not self.exact and None in self._descriptors.values():
            alarms.append(UNKNOWN_ALARM)
        wait = max((a + 0.001 for a in alarms if a is not None and a <= longest), default=0.0)
        self.longest_alarm = max(self.longest_alarm, wait)
        return wait

    def _times(self, own: list[int]) -> list[int]:
        return [*map(threads.thread_time, own), *map(threads.process_time, self.peers)]

    def _find_peers(self, ports: set[int]) -> None:
        for found in psutil.net_connections("tcp"):
            if found.laddr and found.laddr.port in ports and found.status == "ESTABLISHED":
                if found.pid is None:
                    self.exact = False  # another user's process, or one in a container
                elif found.pid != self._pid:
                    self.peers |= {found.pid, *self._fellow_workers(found.pid)}

    def _fellow_workers(self, pid: int) -> list[int]:
        with suppress(psutil.Error):
            parent = psutil.Process(pid).parent()
            if parent and self._pid in [ancestor.pid for ancestor in parent.parents()]:
                return [child.pid for child in parent.children()]
        return []


def _own_ports() -> dict[int, int]:
    """Local port to descriptor. A socket object would change the descriptor's blocking mode."""
    ports, address = {}, ctypes.create_string_buffer(128)
    for name in os.listdir("/dev/fd"):
        size = ctypes.c_int(128)
        if _libc.getsockname(int(name), address, ctypes.byref(size)) == 0 and size.value in (
            16,
            28,
        ):
            ports[int.from_bytes(address.raw[2:4])] = int(name)
    return ports
