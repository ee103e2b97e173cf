"""The relay in front of Redis. It runs one command at a time, as the server does."""

import selectors
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import Any

from pytest_publishrace.clock import monotonic
from pytest_publishrace.engine.relay import Relay
from pytest_publishrace.engine.socket_end import End
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.passwords import new_password
from pytest_publishrace.redis.commands import Catalog, Command
from pytest_publishrace.redis.keyspace import Keyspace
from pytest_publishrace.redis.link import Link

Gate = Callable[[Link, Command], None]


class Proxy(Relay):
    def __init__(self, keyspace: Keyspace) -> None:
        self.keyspace, self.catalog = keyspace, Catalog(keyspace.control)
        self.password = new_password()
        self.lock = threading.RLock()
        """For the links and the keyspace."""
        self.links: dict[Link, None] = {}
        self.batch, self.passed_a_chore = 0, False
        self._gate: Gate | None = None
        super().__init__()

    @contextmanager
    def borrowed(self, gate: Gate) -> Iterator[None]:
        """The caller drives `poll`, and each step waits until it is released."""
        with self._in_hand():
            self._gate = gate
            try:
                yield
            finally:
                self._gate = None
                for link in list(self.links):
                    link.deliver()
                    self.pump(link)

    @contextmanager
    def using(self, link: Link) -> Iterator[None]:
        """If the server drops its side, the client's is dropped too."""
        with self.lock:
            try:
                yield
            except PublishraceError as error:
                self.failure = self.failure or str(error)
                link.close()

    @property
    def waiters(self) -> list[Link]:
        """The longest waiting first, which is whom Redis serves."""
        waiting = (link for link in self.links if link.waits_since)
        return sorted(waiting, key=lambda link: link.waits_since or 0)

    def pump(self, link: Link, offers: bool = True) -> None:
        """Run all that need not wait. Unless it `offers`, the caller sees to the rest."""
        has_run = False
        with self.using(link):
            while link.queue and not (link.closed or link.waits_since):
                command = link.queue[0]
                if self._gate and command.is_step and not command.is_released:
                    if offers and not command.is_offered:
                        self._gate(link, command)
                    break
                has_run |= link.run_first() and (command.is_step or command.uses_channels)
                link.holds_a_reply = False
            if offers and not link.holds_a_reply:
                link.deliver()
            if link.has_left and (link.waits_since or not link.queue):
                link.close()
        if has_run and offers:
            self.spread()

    def spread(self) -> None:
        """Give the waiters and the subscribers what has come for them."""
        for link, _ in self.news():
            link.deliver()
            self.pump(link)

    def news(self) -> list[tuple[Link, Command | list[Any]]]:
        """Each with the command that has its answer, or with its messages. None is delivered."""
        news: list[tuple[Link, Command | list[Any]]] = []
        with self.lock:
            served = -1
            while served < len(news):  # a BLMOVE may feed another waiter
                served = len(news)
                for link in self.waiters:
                    with self.using(link):
                        if (command := link.queue[0]) and link.run_first():
                            news.append((link, command))
            for link in list(self.links):
                with self.using(link):
                    if messages := link.hear():
                        news.append((link, messages))
        return news

    def forget(self, link: Link) -> None:
        if link in self.links:
            del self.links[link]
            self._selector.unregister(link.sock)

    def _patience(self) -> float | None:
        with self.lock:
            for link in self.waiters:
                if _deadline(link) <= monotonic():
                    link.time_out()
                    self.pump(link)
            due = min(map(_deadline, self.waiters), default=inf)
        return None if due == inf else min(max(due - monotonic(), 0), 3600)

    def _welcome(self, sock: socket.socket, port: int) -> None:
        client = End(sock, self._selector, lambda: self._on_client(link))
        with self.lock:
            try:
                link = Link(self, client, port)
            except PublishraceError as error:
                self.failure = str(error)
                client.write([self._refusal(str(error))])
                return client.close()
            self.links[link] = None
            self._selector.register(link.sock, selectors.EVENT_READ, partial(self._on_server, link))

    def _on_client(self, link: Link) -> None:
        with self.using(link):
            if link.closed:
                return
            ahead = link.queue[-1] if link.queue else None
            steps = [command for command in link.read() if command.is_step]
            # Requests may share a connection, and each must be known for its sender's.
            if self._gate and steps and ahead and ahead.batch != self.batch:
                self._gate(link, steps[0])
            self.pump(link)

    def _on_server(self, link: Link) -> None:
        """Such as the news that a key has expired."""
        with self.using(link):
            if link.closed:
                return
            if link.listens and not link.is_in_multi:
                link.hear()
            else:
                link.server.receive_if_any()
            if not link.holds_a_reply:
                link.deliver()

    def _refusal(self, reason: str) -> bytes:
        return b"-ERR %s\r\n" % " ".join(reason.split()).encode()

    def _close_links(self) -> None:
        with self.lock:
            for link in list(self.links):
                link.close()


def _deadline(link: Link) -> float:
    return (link.waits_since or inf) + (link.queue[0].timeout or inf) if link.queue else inf
