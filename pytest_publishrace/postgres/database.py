"""A test's database: one URL for the application, and a side door for the test."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote, urlencode

import psycopg

from pytest_publishrace.engine.service import Service
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import SecretUrl
from pytest_publishrace.postgres.address import Address, outranking_environment
from pytest_publishrace.postgres.clock import advance
from pytest_publishrace.postgres.proxy.login import proxy_password
from pytest_publishrace.postgres.proxy.relay import Proxy
from pytest_publishrace.postgres.proxy.upstream import CONNECT_TIMEOUT, Upstream


class RaceDb:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.direct_uses = self.direct_writes = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __repr__(self) -> str:
        return f"<RaceDb {self.address.dbname}>"

    @property
    def dsn(self) -> str:
        """The URL for the application. It leads through the proxy, and so does its password."""
        user, name = quote(self.address.user, safe=""), quote(self.address.dbname, safe="")
        url = f"postgresql://{user}:{proxy_password()}@127.0.0.1:{self.proxy.port}/{name}"
        # Drivers read the PG* variables, which are meant for the server.
        return SecretUrl(f"{url}?{urlencode(outranking_environment())}".removesuffix("?"))

    def execute(self, sql: Any, params: Any = None) -> psycopg.Cursor[Any]:
        """Run SQL for set-up or a check: autocommit, and never scheduled."""
        self.direct_uses += 1
        cursor = self._direct.execute(sql, params)
        self.direct_writes += not (cursor.statusmessage or "SELECT").startswith("SELECT")
        return cursor

    def advance(self, delta: timedelta) -> None:
        """Make every stored timestamp that much older."""
        self.direct_uses += 1
        advance(self._direct, delta)

    @contextmanager
    def service(self) -> Iterator[Service]:
        """How it takes part in races."""
        from pytest_publishrace.postgres.service import Postgres

        with closing(self.connect()) as for_monitor, closing(self.connect()) as for_snapshot:
            yield Postgres(self, for_monitor, for_snapshot)

    def connect(self) -> psycopg.Connection[Any]:
        """A connection that bypasses the proxy and closes with the database."""
        __tracebackhide__ = True
        keywords: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT, **self.address.keywords()}
        try:
            connection = psycopg.connect(autocommit=True, **keywords)
        except psycopg.OperationalError as problem:
            reason = str(problem)
        else:
            self._cleanup.callback(connection.close)
            return connection
        # Raised out here, because psycopg's frames hold the password.
        raise PublishraceError(f"Cannot connect to the test's database: {reason}")

    @cached_property
    def proxy(self) -> Proxy:
        if self.address.ours:
            upstream = Upstream(self.address)
        else:
            route = self._direct.pgconn
            upstream = Upstream(self.address, route.hostaddr.decode(), route.ssl_in_use)
        proxy = Proxy(upstream)
        self._cleanup.callback(proxy.close)
        return proxy

    @cached_property
    def _direct(self) -> psycopg.Connection[Any]:
        connection = self.connect()
        connection.prepare_threshold = None  # set-up changes the schema under prepared statements
        return connection
