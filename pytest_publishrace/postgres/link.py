"""The two sockets of one proxied connection."""

import selectors
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from pytest_publishrace.postgres import wire
from pytest_publishrace.postgres.session import Session
from pytest_publishrace.postgres.upstream import Upstream

BACKLOG = 2**22
"""Unsent bytes at which we stop reading from the side that makes them."""
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class End:
    """A non-blocking socket and its unsent bytes."""

    def __init__(
        self, sock: socket.socket, selector: selectors.BaseSelector, on_ready: Callable[[], None]
    ) -> None:
        sock.setblocking(False)
        self.sock, self._selector, self._on_ready = sock, selector, on_ready
        self.unsent = bytearray()
        self._events = 0
        self.watch(read=True)

    def read(self) -> bytes | None:
        """None once the peer has gone."""
        try:
            return self.sock.recv(2**16) or None
        except _NOT_NOW:
            return b""
        except OSError:
            return None

    def write(self, messages: list[bytes]) -> None:
        self.unsent += b"".join(messages)
        messages.clear()
        try:
            del self.unsent[: self.sock.send(self.unsent)]
        except _NOT_NOW:
            pass
        except OSError:
            self.unsent.clear()  # the next read reports it

    def watch(self, read: bool) -> None:
        events = read * selectors.EVENT_READ | bool(self.unsent) * selectors.EVENT_WRITE
        if events != self._events:
            if self._events:
                self._selector.unregister(self.sock)
            if events:
                self._selector.register(self.sock, events, self._on_ready)
            self._events = events

    def close(self) -> None:
        self.unsent.clear()
        self.watch(read=False)
        self.sock.close()


class Link(Session):
    def __init__(
        self,
        sock: socket.socket,
        selector: selectors.BaseSelector,
        upstream: Upstream,
        on_change: Callable[["Link"], None],
    ) -> None:
        super().__init__()
        self._selector, self._upstream, self._on_change = selector, upstream, on_change
        self.peer_port: int = sock.getpeername()[1]
        self.client: End | None = End(sock, selector, self._client_ready)
        self.server: End | None = None
        self._client_frames = wire.Framer(wire.FROM_CLIENT, startup=True)
        self._server_frames = wire.Framer(wire.FROM_SERVER)
        self._leaving = False
        self.closed = False

    @property
    def busy(self) -> bool:
        """The backend has work to do, which may be to exit and so release its locks."""
        return self.server is not None and (bool(self.flight) or self._leaving)

    def pump(self) -> None:
        """Move on after any change to the session."""
        self.advance()
        client, server = self.client, self.server
        if server and (self.to_server or server.unsent):
            server.write(self.to_server)
        if client and (self.to_client or client.unsent):
            client.write(self.to_client)
        self.to_client.clear()
        if server:
            server.watch(read=not client or len(client.unsent) < BACKLOG)
        if client:
            client.watch(read=not server or len(server.unsent) < BACKLOG)
        self._on_change(self)

    def cut(self) -> None:
        """Drop the client at once. The link closes when its backend has gone."""
        if self.client:
            self.client.close()
            self.client = None
        self._leave()

    def close(self) -> None:
        for end in (self.client, self.server):
            if end:
                end.close()
        self.client = self.server = self.parked = None
        self.flight.clear()
        self.queue.clear()
        self.closed, self.uncommitted, self.unsynced, self.status = True, False, False, b"I"
        self._on_change(self)

    def _leave(self) -> None:
        if not self.server:
            self.close()
        elif not self._leaving:
            self.advance()
            self.queue.clear()
            self._leaving, self.parked, self.uncommitted = True, None, False
            self.to_server.append(wire.message(b"X"))
            self.pump()

    def _client_ready(self) -> None:
        if not self.client:
            return
        data = self.client.read()
        if data is None:
            return self.cut()
        try:
            for raw in self._client_frames.feed(data):
                if raw[0] == 0:
                    self._start_up(raw)
                elif raw[:1] == b"X":
                    self._leave()  # asyncpg waits for the server to close first
                elif not self._leaving:
                    self.from_client(raw)
        except wire.Malformed as problem:
            self._hang_up("08P01", f"publishrace's proxy received {problem}")
        except OSError as problem:
            self._hang_up("08006", f"publishrace's proxy cannot reach Postgres: {problem}")
        self.pump()

    def _start_up(self, raw: bytes) -> None:
        if wire.startup_code(raw) in (wire.SSL_REQUEST, wire.GSS_REQUEST):
            self.to_client.append(b"N")
        else:
            self.server = End(self._upstream.connect(), self._selector, self._server_ready)
            self.to_server.append(raw)

    def _server_ready(self) -> None:
        if not self.server:
            return
        data = self.server.read()
        if data is not None:
            with suppress(wire.Malformed):
                for raw in self._server_frames.feed(data):
                    self.from_server(raw)
                return self.pump()
        self._flush_reply()
        if self.client:
            self.client.write(self.to_client)
        self.close()

    def _hang_up(self, code: str, reason: str) -> None:
        if self.client:
            self.client.write([wire.error(code, reason, "FATAL")])
        self.close()
