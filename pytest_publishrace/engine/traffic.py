"""Everything that the application asks of the services, waiting for its turn."""

import select
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from pytest_publishrace.clock import poll_until
from pytest_publishrace.engine.activity import Activity, Mark
from pytest_publishrace.engine.actors import Actor
from pytest_publishrace.engine.service import Operation, Service

SILENCE = 0.02
"""Seconds without traffic that count as idle, where threads cannot be watched."""
OWN_THREAD = "publishrace-proxy"


class Traffic:
    def __init__(self, services: Sequence[Service], activity: Activity) -> None:
        self.services, self.activity = services, activity
        self.actors: list[Actor] = []
        self.arrivals: deque[Operation] = deque()
        self.waited = 0.0
        self._bell, self._rope = socket.socketpair()
        self._rope.setblocking(False)
        self._watched: dict[int, Callable[[], object]] = {self._bell.fileno(): self._hear}
        self._poller = select.poll()
        for service in services:
            if (descriptor := service.fileno()) is not None:
                self._watched[descriptor] = service.poll
        for descriptor in self._watched:
            self._poller.register(descriptor, select.POLLIN)

    def close(self) -> None:
        self._bell.close()
        self._rope.close()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Nothing passes in here unless it is let go."""
        with ExitStack() as stack:
            stack.callback(self.arrivals.clear)
            for service in self.services:
                stack.enter_context(service.held(self.arrivals.append, self.wake))
            yield

    def wake(self) -> None:
        """End the present wait, from any thread."""
        with suppress(OSError):
            self._rope.send(b"!")

    def take(self) -> list[Operation]:
        """The arrivals, each with its sender if that can be told."""
        operations = [self.arrivals.popleft() for _ in range(len(self.arrivals))]
        threads = [actor.thread_id for actor in self.actors if actor.running]
        if len(threads) <= 8 and operations:  # a large burst would spend its time here
            threads += self.mark().keys() - self.activity.peers.pids - set(threads)
            for operation in operations:
                operation.thread = operation.thread or self.activity.sender(operation.port, threads)
        return operations

    def has_woken(self) -> bool:
        return any(service.has_woken() for service in self.services)

    def time_out(self) -> float:
        return min(service.time_out() for service in self.services)

    def mark(self) -> Mark:
        return self.activity.mark(self._ours())

    def poll(self, seconds: float = 0.0) -> bool:
        if 0 < seconds < 0.001:  # poll counts in milliseconds
            with suppress(ValueError):
                select.select(self._watched, [], [], seconds)
                seconds = 0
        ready = self._poller.poll(max(seconds, 0) * 1000)
        for descriptor, _ in ready:
            self._watched[descriptor]()
        return bool(ready)

    def wait(self, done: Callable[[], object], seconds: float) -> bool:
        return poll_until(done, seconds, self.poll)

    def wait_for_timers(self, until: float, also: Callable[[], object] = bool) -> bool:
        """Say whether something came. This time is the application's, whatever the machine."""
        started = self.activity.now()
        came = self.wait(lambda: self.arrivals or also(), until - started)
        self.waited += self.activity.now() - started
        return came

    def until_idle(self, seconds: float, enough: Callable[[], object] = bool) -> bool:
        """Wait until all that the application has started has arrived here, or waits."""
        activity, pause = self.activity, 0.0
        started = heard = activity.now()
        while True:
            if self.poll(pause):
                heard = activity.now()
            if enough():
                return True
            waited = activity.now() - started
            pause = min(max(waited / 4, 0.00005), 0.005)
            is_busy = any(service.is_busy(waited > 0.001) for service in self.services)
            if not is_busy and self._is_idle(heard) and not self.poll():
                return True
            if waited > seconds:
                return False

    def _is_idle(self, heard: float) -> bool:
        activity, peers = self.activity, self.activity.peers
        if not activity.exact or peers.hidden:
            return activity.now() - heard > SILENCE
        if not activity.is_idle(ours := self._ours()):
            return False
        known = len(peers.pids)
        clients = [port for service in self.services for port in service.clients()]
        peers.meet(clients, [end for s in self.services for end in s.servers], activity.now())
        return not peers.hidden and (len(peers.pids) == known or activity.is_idle(ours))

    def _ours(self) -> set[int]:
        resting = (actor.thread_id for actor in self.actors if not actor.running)
        relays = (t.native_id or 0 for t in threading.enumerate() if t.name == OWN_THREAD)
        return {threading.get_native_id(), *relays, *resting}

    def _hear(self) -> None:
        self._bell.recv(4096)
