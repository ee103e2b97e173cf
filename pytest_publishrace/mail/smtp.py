"""An SMTP listener on loopback, on a thread of its own."""

import asyncio
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakSet

from aiosmtpd.smtp import DATA_SIZE_DEFAULT, SMTP, AuthResult, Envelope, Session

from pytest_publishrace.engine.calls import Dropped

HOST = "127.0.0.1"
Accept = Callable[[bytes, tuple[str, ...], int], None]
"""Takes the message, its recipients and the sender's port. It may block, or raise `Dropped`."""


class _Connection(SMTP):
    line_length_limit = DATA_SIZE_DEFAULT  # providers take long lines, so applications send them


class Listener:
    def __init__(self, accept: Accept, tls: ssl.SSLContext | None) -> None:
        self._accept, self._tls = accept, tls
        self._connections: WeakSet[SMTP] = WeakSet()
        # In a race every sender may be held at once, each on its own thread.
        self._workers = ThreadPoolExecutor(1024, "publishrace-mail")
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="publishrace-smtp", daemon=True)
        self._thread.start()
        # Given a host and not a socket, asyncio turns Nagle's algorithm off.
        opening = self._loop.create_server(self._connect, HOST, 0, backlog=1024)
        self._server = asyncio.run_coroutine_threadsafe(opening, self._loop).result()
        self.port: int = self._server.sockets[0].getsockname()[1]

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._workers.shutdown(wait=False)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        await self._stopping.wait()
        self._server.close()
        for connection in self._connections:
            if connection.transport:
                connection.transport.close()

    def _connect(self) -> SMTP:
        connection = _Connection(
            self,
            hostname="localhost",  # the default asks DNS
            enable_SMTPUTF8=True,
            tls_context=self._tls,
            auth_require_tls=False,
            authenticator=lambda *_: AuthResult(success=True),
            timeout=24 * 3600,
            loop=self._loop,
        )
        self._connections.add(connection)
        return connection

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        assert envelope.original_content is not None
        assert session.peer is not None
        mail = envelope.original_content, tuple(envelope.rcpt_tos), int(session.peer[1])
        try:
            await self._loop.run_in_executor(self._workers, self._accept, *mail)
        except Dropped:
            raise ConnectionResetError from None  # aiosmtpd then closes without a reply
        return "250 OK"
