"""The two sockets of one proxied connection."""

import errno
import selectors
import socket
from collections.abc import Callable
from contextlib import suppress

from pytest_publishrace.engine.socket_end import End
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.login import ASK_FOR_PASSWORD, Login
from pytest_publishrace.postgres.proxy.session import Phase, Session
from pytest_publishrace.postgres.proxy.statements import LOCK_TIMEOUT
from pytest_publishrace.postgres.proxy.upstream import Upstream

BACKLOG = 2**22
"""Bytes in waiting at which we stop reading from the side that makes them."""
_DATABASE_CREATED = wire.message(b"C", b"CREATE DATABASE\0")
_NO_MEMORY = wire.Refusal("53200", "publishrace's proxy is out of memory")


class Link(Session):
    def __init__(
        self,
        sock: socket.socket,
        peer_port: int,
        selector: selectors.BaseSelector,
        upstream: Upstream,
        on_change: Callable[["Link"], None],
    ) -> None:
        super().__init__()
        self._selector, self._upstream, self._on_change = selector, upstream, on_change
        self.peer_port = peer_port
        self.client: End | None = End(sock, selector, self._client_ready)
        self.server: End | None = None
        self.closed = False
        """Its backend has gone. In a race the client learns that only when its turn comes."""
        self.failure = ""
        """Why no race can go on: there was no descriptor for it, or it asked for foreign data."""
        self.other_database = ""
        """What to tell the user, if it asked for a database other than the test's."""
        self._client_frames = wire.Framer(wire.FROM_CLIENT, startup=True)
        self._server_frames = wire.Framer(wire.FROM_SERVER)
        self._login: Login | None = None
        self._admitted = self._client_is_done = self._leaving = False
        self._queued = self._unheard = 0

    @property
    def busy(self) -> bool:
        """The backend has work to do, which may be to exit and so release its locks."""
        has_work = bool(self.flight) or self._leaving
        return self.server is not None and has_work and not self.held_inside

    def pump(self) -> None:
        """Move on after any change to the session."""
        self.advance()
        if self._client_is_done and not self.queue and self.phase is Phase.FLOWING:
            self._leave()
        client, server = self.client, self.server
        if server and (self.to_server or server.unsent):
            server.write(self.to_server)
        if client and (self.to_client or client.unsent):
            client.write(self.to_client)
        self.to_client.clear()
        if not self.queue:
            self._queued = 0
        if server:
            server.watch(read=not client or len(client.unsent) < BACKLOG)
        elif self.closed or self._leaving:
            self._drop_server()
            if not (client and (client.unsent or self.parked or self.holds_a_reply)):
                return self.close()
        if client:
            client.watch(read=not server or len(server.unsent) + self._queued < BACKLOG)
        self._on_change(self)

    def let_go(self) -> None:
        self.deliver()
        self.pump()

    def cut(self) -> None:
        """Drop the client and what it has sent. The link closes when its backend has gone."""
        self._drop_client()
        self.forget_requests()
        self._leave()
        self.pump()

    def cancel(self) -> None:
        with suppress(OSError):  # whoever asks Postgres next reports that it has gone
            self._upstream.cancel(self.key)

    def close(self) -> None:
        self._drop_client()
        self._drop_server()
        self.forget_requests()
        self._on_change(self)

    def _leave(self) -> None:
        if not self._leaving:
            self._leaving = True
            self.to_server.append(wire.TERMINATE)

    def _drop_client(self) -> None:
        if self.client:
            self.client.close()
        self.client, self._client_is_done = None, True

    def _drop_server(self) -> None:
        if self.server:
            self.server.close()
        self.server, self.closed = None, True
        self.flight.clear()
        self.to_server.clear()
        self._set_commit_due(False)
        self.unsynced, self.held_inside, self.status = False, False, b"I"

    def _client_ready(self) -> None:
        if self.client:
            self._read(self.client, self._client_frames, self._on_client, self._drop_client)

    def _server_ready(self) -> None:
        if self.server:
            self._read(self.server, self._server_frames, self._on_server, self._drop_server)

    def _read(
        self, end: End, frames: wire.Framer, take: Callable[[bytes], None], drop: Callable[[], None]
    ) -> None:
        try:
            if (data := end.read()) is None:
                drop()
            else:
                for raw in frames.feed(data):
                    take(raw)
            self.pump()
        except (wire.Refusal, MemoryError) as problem:
            self.from_server((problem if isinstance(problem, wire.Refusal) else _NO_MEMORY).message)
            self._drop_server()
            self.pump()

    def _on_client(self, raw: bytes) -> None:
        if self._client_is_done or self.closed:
            return
        if raw == wire.TERMINATE:
            self._client_is_done = True  # asyncpg waits for the server to close first
        elif self._admitted:
            self._queued += len(raw)
            self.from_client(raw)
        else:
            self._start_up(raw)

    def _on_server(self, raw: bytes) -> None:
        if self._login and raw[:1] == b"R":
            if (answer := self._login.answer(raw)) is not None:
                return self.to_server.append(answer)
            self._login, self._admitted = None, True
        request = self.flight[0] if self.flight else None
        self.from_server(raw)
        if raw == _DATABASE_CREATED and request and request.statement:
            self._upstream.databases.note_created(request.statement.sql)
        elif raw[:1] == b"Z" and request is self.logging_in and not self._upstream.address.ours:
            self.ask_for_pid()
        if not self.client and self._leaving:
            self._unheard += len(raw)
            if self._unheard > BACKLOG:  # a backend notices a lost client only when it writes
                raise wire.Refusal("08006", "the client has gone")

    def _start_up(self, raw: bytes) -> None:
        code = wire.startup_code(raw) if raw[0] == 0 else None
        if code in (wire.SSL_REQUEST, wire.GSS_REQUEST):
            self.to_client.append(b"N")
        elif code == wire.CANCEL_REQUEST:
            self._connect(raw)
        elif code is not None:
            self._login = Login(self._upstream.address, raw)
            self.to_client.append(ASK_FOR_PASSWORD)
        elif raw[:1] == b"p" and self._login and not self.server:
            self._connect(self._login.begin(wire.text_at(raw, 5)[0], self._route(self._login)))
        else:
            raise wire.Malformed(f"a message of type {raw[0]} before the end of the login")

    def _route(self, login: Login) -> bytes:
        databases = self._upstream.databases
        self.names_lock_timeout = bool(LOCK_TIMEOUT.search(login.options))
        if login.database != databases.own:
            self.other_database = databases.complaint(login.database)
        try:
            return databases.route(login.database)
        except wire.Refusal:
            self.failure = self.other_database
            raise

    def _connect(self, startup: bytes) -> None:
        try:
            self.server = End(self._upstream.connect(), self._selector, self._server_ready)
        except OSError as problem:
            if problem.errno in (errno.EMFILE, errno.ENFILE):
                self.failure = f"Cannot open another connection: {problem}"
            reason = f"publishrace's proxy cannot reach Postgres: {problem}"
            raise wire.Refusal("08006", reason) from None
        self.to_server.append(startup)
