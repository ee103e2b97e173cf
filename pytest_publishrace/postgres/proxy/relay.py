"""A loopback listener in front of Postgres.

Its own thread relays traffic. During a race, the thread that runs the race borrows the loop, so
a step costs no hand-over between threads.
"""

import select
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from pytest_publishrace.engine.traffic import OWN_THREAD
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.postgres.proxy.upstream import Upstream

Gate = Callable[[Link, Request], bool]


class Proxy:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.links: dict[Link, None] = {}
        self.busy: set[Link] = set()
        self.changes = 0
        """Grows with any traffic."""
        self.failure = ""
        """Why a connection was turned away."""
        self._spare = socket.socket()
        """A descriptor with which to turn a client away when there is no other."""
        self._gate: Gate | None = None
        self._selector = selectors.DefaultSelector()
        self._bell, self._rope = socket.socketpair()
        self._rope.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._selector.register(self._bell, selectors.EVENT_READ, partial(self._bell.recv, 4096))
        self._loop = threading.Lock()
        self._turnstile = threading.Lock()
        self._closing = False
        self.thread = threading.Thread(target=self._relay, name=OWN_THREAD, daemon=True)
        self.thread.start()

    def wake(self) -> None:
        """End the present `poll`, from any thread."""
        with suppress(OSError):
            self._rope.send(b"!")

    def fileno(self) -> int:
        return self._selector.fileno()

    def poll(self, timeout: float | None) -> bool:
        """Handle what the sockets have, and say whether there was anything."""
        if timeout and timeout < 0.001:  # epoll counts in milliseconds
            with suppress(ValueError):
                select.select([self._selector], [], [], timeout)
                timeout = 0
        ready = self._selector.select(timeout)
        for key, _ in ready:
            key.data()
        return bool(ready)

    @contextmanager
    def borrowed(self, gate: Gate | None = None) -> Iterator[None]:
        """The caller drives `poll`. Whatever is still held at the end is let go."""
        with self._turnstile:
            self.wake()
            with self._loop:
                try:
                    self.failure = ""
                    self.set_gate(gate)
                    yield
                finally:
                    self.set_gate(None)

    def set_gate(self, gate: Gate | None) -> None:
        self._gate = gate
        for link in list(self.links):
            link.gate = partial(gate, link) if gate else None
            if not gate and link.holds_something:
                link.deliver()
                link.pump()

    def close(self) -> None:
        with self.borrowed():
            self._closing = True
            for link in list(self.links):
                link.close()
        self.thread.join()
        for resource in (self._selector, self._listener, self._spare, self._bell, self._rope):
            resource.close()

    def _relay(self) -> None:
        while True:
            with self._turnstile:
                if self._closing:
                    return
                self._loop.acquire()
            try:
                self.poll(None)
            finally:
                self._loop.release()

    def _accept(self) -> None:
        try:
            sock, (_, port) = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as problem:
            self.failure = f"Cannot accept another connection: {problem}"
            return self._turn_away(problem)
        with suppress(OSError):  # on macOS, if the client has already gone
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link = Link(sock, port, self._selector, self._upstream, self._note)
        link.gate = partial(self._gate, link) if self._gate else None
        self.links[link] = None

    def _turn_away(self, problem: OSError) -> None:
        """Left waiting, the client would hang and the listener would wake us without end."""
        self._spare.close()
        try:
            with self._listener.accept()[0] as sock:
                reason = f"publishrace's proxy cannot accept a connection: {problem}"
                sock.send(wire.Refusal("53300", reason).message)
        except OSError:
            time.sleep(0.05)  # another thread took the descriptor
        with suppress(OSError):
            self._spare = socket.socket()

    def _note(self, link: Link) -> None:
        self.changes += 1
        (self.busy.add if link.busy else self.busy.discard)(link)
        if link.closed and not link.client:
            self.failure = self.failure or link.failure
            self.links.pop(link, None)
