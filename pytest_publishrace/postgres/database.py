"""A test's database: one URL for the application, and a side door for the test."""

from __future__ import annotations

import os
from contextlib import ExitStack
from datetime import timedelta
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote

import psycopg

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.clock import advance
from pytest_publishrace.postgres.proxy.login import proxy_password
from pytest_publishrace.postgres.proxy.relay import Proxy
from pytest_publishrace.postgres.proxy.upstream import CONNECT_TIMEOUT, Upstream


class _Url(str):
    """pytest prints the arguments of every frame in a traceback."""

    def __repr__(self) -> str:
        login, _, place = self.rpartition("@")
        return repr(f"{login.rpartition(':')[0]}:***@{place}")


class RaceDb:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.direct_uses = 0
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
        # Drivers read this variable, which is meant for the server.
        insists_on_tls = os.environ.get("PGSSLMODE", "prefer") not in ("disable", "allow", "prefer")
        return _Url(url + "?sslmode=disable" * insists_on_tls)

    def execute(self, sql: Any, params: Any = None) -> psycopg.Cursor[Any]:
        """Run SQL for set-up or a check: autocommit, and never scheduled."""
        self.direct_uses += 1
        return self._direct.execute(sql, params)

    def advance(self, delta: timedelta) -> None:
        """Make every stored timestamp that much older."""
        self.direct_uses += 1
        advance(self._direct, delta)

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
