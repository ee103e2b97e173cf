"""A test's Redis: one URL for the application, and a side door for the test."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import timedelta
from typing import Any, Self

from pytest_publishrace.engine.services import Services
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import SecretUrl
from pytest_publishrace.redis.connection import ReplyError, Word
from pytest_publishrace.redis.keyspace import text_of
from pytest_publishrace.redis.proxy import Proxy
from pytest_publishrace.redis.servers import Servers
from pytest_publishrace.redis.service import Redis


class RaceRedis:
    def __init__(self, servers: Servers, services: Services) -> None:
        with ExitStack() as cleanup:
            self._keyspace = cleanup.enter_context(servers.keyspace())
            self._proxy = cleanup.enter_context(closing(Proxy(self._keyspace)))
            self._service = Redis(self._proxy)
            services.append(self._service)
            cleanup.callback(services.remove, self._service)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __repr__(self) -> str:
        return f"<RaceRedis on port {self._proxy.port}>"

    @property
    def url(self) -> str:
        """For the application. It names no database, so that `/1` can be added."""
        return SecretUrl(f"redis://:{self._proxy.password}@127.0.0.1:{self._proxy.port}")

    def execute(self, name: str, *arguments: Word) -> Any:
        """Run a command on database 0 for set-up or a check, never scheduled. Strings are text."""
        words = [
            w if isinstance(w, bytes) else str(w).encode() for w in (*name.split(), *arguments)
        ]
        with self._proxy.lock:
            command = self._proxy.catalog.read(words)
            is_of_a_session = command.uses_channels and b"SUBSCRIBE" in command.name
            if command.timeout or is_of_a_session or command.name in _OF_A_SESSION:
                raise PublishraceError(f"For {name}, connect a client to race_redis.url.")
            self._service.direct_uses += 1
            reply = refusal = self._keyspace.refusal(command)
            if not refusal:
                reply = self._keyspace.run(command, lambda sent: self._keyspace.on(0).ask(*sent))
            if refusal or isinstance(reply, ReplyError):
                raise PublishraceError(f"Redis refused {name}: {reply}")
            self._proxy.spread()
        return text_of(reply)

    def advance(self, delta: timedelta) -> None:
        """Bring every key's expiry that much nearer."""
        if not isinstance(delta, timedelta) or delta < timedelta():
            raise PublishraceError(
                f"advance takes a timedelta that is not negative, not {delta!r}."
            )
        self._service.direct_uses += 1
        self._service.advance(delta)

    def ageing(self) -> Callable[[timedelta], None]:
        """Like `advance`, but it spares the keys that exist now, such as a login's."""
        with self._proxy.lock:
            spared = self._keyspace.keys()

        def advance(delta: timedelta) -> None:
            with self._proxy.lock:
                self._keyspace.advance(delta, spared)

        return advance


_OF_A_SESSION = {
    *(b"SELECT", b"MULTI", b"WATCH", b"HELLO", b"AUTH", b"RESET", b"QUIT", b"CLIENT", b"MONITOR")
}
