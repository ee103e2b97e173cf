"""A connection for housekeeping: every wait has an end, and no error shows a password."""

import selectors
import time
from collections.abc import Callable

import psycopg
from psycopg import pq, sql

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import scrub
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.servers import programs
from pytest_publishrace.postgres.servers.binaries import OLDEST

Rows = list[list[str]]

# Whatever the role's defaults are, housekeeping must be able to write, to wait and to idle.
_SESSION = """SET default_transaction_read_only = off; SET statement_timeout = 0;
    SET lock_timeout = 0; SET idle_session_timeout = 0; SET search_path = pg_catalog"""


class Unreachable(PublishraceError):
    """There is no connection to the server."""


class Refused(PublishraceError):
    """The server answered a statement with an error."""

    def __init__(self, message: str, sqlstate: str = ""):
        super().__init__(message)
        self.sqlstate = sqlstate


def connect(keywords: Callable[[], dict[str, str]], name: str) -> psycopg.Connection:
    """Takes a function and drops psycopg's frames, because pytest prints arguments."""
    fixed = {"application_name": name, "client_encoding": "UTF8"}
    try:
        return psycopg.connect(
            psycopg.conninfo.make_conninfo("", **{"connect_timeout": "10", **keywords(), **fixed})
        )
    except psycopg.Error as error:
        failure: BaseException = Unreachable(scrub(f"Cannot connect to Postgres: {error}"))
    except BaseException as interruption:
        failure = interruption.with_traceback(None)
    raise failure from None


class Admin:
    """Connects on demand. A statement can be sent now and its answer collected later."""

    def __init__(self, address: Address, name: str = "publishrace", setup: str = _SESSION):
        self._address = address
        self._name = name
        self._setup = setup
        self._connection: psycopg.Connection | None = None
        self._unanswered = False

    def run(self, statement: str, *values: str | sql.Composable) -> Rows:
        was_connected = self._connection is not None
        try:
            self.send(statement, *values)
            return self.collect()
        except Unreachable:
            if not was_connected:
                raise
        # A test may have ended every session on the server, this one included.
        return self.run(statement, *values)

    def send(self, statement: str, *values: str | sql.Composable) -> None:
        """`values` fill the {} in the statement; a str becomes a literal."""
        if self._unanswered:
            self.close()
        if self._connection is None:
            self._connection = connect(self._address.keywords, self._name)
            if (major := self._connection.info.server_version // 10_000) < OLDEST:
                self.close()
                raise PublishraceError(
                    f"The server is Postgres {major}; {OLDEST} is the oldest usable."
                )
            if self._setup:
                self.send(self._setup)
                self.collect()
        query = sql.SQL(statement).format(*values) if values else sql.SQL(statement)
        try:
            self._unanswered = True
            self._connection.pgconn.send_query(query.as_bytes(self._connection))
        except psycopg.OperationalError as error:
            raise self._lost(str(error)) from None

    def collect(self) -> Rows:
        """The rows of the statement that was sent last."""
        if self._connection is None or not self._unanswered:
            return []
        try:
            results = _await_results(self._connection.pgconn)
        except psycopg.OperationalError as error:
            raise self._lost(str(error)) from None
        self._unanswered = False
        last = results[-1]
        if self._connection.closed:
            raise self._lost(results[0].get_error_message())
        if last.status == pq.ExecStatus.FATAL_ERROR:
            sqlstate = last.error_field(pq.DiagnosticField.SQLSTATE) or b""
            raise Refused(scrub(f"Postgres says: {last.get_error_message()}"), sqlstate.decode())
        return [
            [(last.get_value(row, column) or b"").decode() for column in range(last.nfields)]
            for row in range(last.ntuples)
        ]

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._unanswered = None, False

    def _lost(self, reason: str) -> Unreachable:
        self.close()
        return Unreachable(f"Lost the connection to Postgres: {reason}")


def _await_results(connection: pq.abc.PGconn) -> list[pq.abc.PGresult]:
    deadline = time.monotonic() + programs.PATIENCE
    results: list[pq.abc.PGresult] = []
    with selectors.DefaultSelector() as selector:
        selector.register(connection.socket, selectors.EVENT_READ)
        while True:
            while connection.flush() or connection.is_busy():
                if time.monotonic() > deadline:
                    raise PublishraceError(f"Postgres did not answer in {programs.PATIENCE:g} s.")
                selector.select(0.1)
                connection.consume_input()
            if (result := connection.get_result()) is None:
                return results
            results.append(result)
