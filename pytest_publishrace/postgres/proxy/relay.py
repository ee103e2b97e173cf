"""The relay in front of Postgres."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from pytest_publishrace.engine.relay import Relay
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.postgres.proxy.upstream import Upstream

Gate = Callable[[Link, Request], bool]


class Proxy(Relay):
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self.links: dict[Link, None] = {}
        self.busy: set[Link] = set()
        self.changes = 0
        """Grows with any traffic."""
        self._gate: Gate | None = None
        super().__init__()

    @contextmanager
    def borrowed(self, gate: Gate | None = None) -> Iterator[None]:
        """The caller drives `poll`. Whatever is still held at the end is let go."""
        with self._in_hand():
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

    def _close_links(self) -> None:
        self.set_gate(None)
        for link in list(self.links):
            link.close()

    def _welcome(self, sock: socket.socket, port: int) -> None:
        link = Link(sock, port, self._selector, self._upstream, self._note)
        link.gate = partial(self._gate, link) if self._gate else None
        self.links[link] = None

    def _refusal(self, reason: str) -> bytes:
        return wire.Refusal("53300", reason).message

    def _note(self, link: Link) -> None:
        self.changes += 1
        (self.busy.add if link.busy else self.busy.discard)(link)
        if link.closed and not link.client:
            self.failure = self.failure or link.failure
            self.links.pop(link, None)
