"""Runs the same statements many times over, cheaply."""

import itertools
from collections.abc import Sequence
from contextlib import suppress

import psycopg

from pytest_publishrace.postgres.quiet import AS_REPLICA, Connection, Rows, run, run_all, settings

# Changing session_replication_role discards every plan of the session. After this many times,
# a connection on which it stays set is the cheaper way.
_SWITCHES_BEFORE_CONNECTING = 6


class Session:
    """Prepared statements, on the caller's connection at first and perhaps on our own later."""

    def __init__(self, conn: Connection, name: str) -> None:
        self.conn = self._given = conn
        self._name = name
        self._numbers = itertools.count()
        self._prepared: dict[str, str] = {}
        self._settings = settings(local=True)
        self._used = False
        self._switches = 0

    def repeat(self, statements: Sequence[str], *, replica: bool) -> list[Rows]:
        """Run the statements as one transaction with our settings, in one round trip."""
        self._switches += replica
        if replica and self._switches == _SWITCHES_BEFORE_CONNECTING:
            self._connect()
        if self.conn is not self._given:
            return self.execute(statements)
        return self.execute([self._settings, *statements], [AS_REPLICA] if replica else [])[1:]

    def execute(self, statements: Sequence[str], first: Sequence[str] = ()) -> list[Rows]:
        """Run `first`, then prepare whichever of the statements is new and run them all."""
        script, places = [*first], []
        for statement in statements:
            if not (name := self._prepared.get(statement)):
                name = self._prepared[statement] = f"{self._name}_{next(self._numbers)}"
                script.append(f"PREPARE {name} AS {statement}")
            places.append(len(script))
            script.append(f"EXECUTE {name}")
        self._used = True
        try:
            answers = run_all(self.conn, script)
        except BaseException:
            self._prepared.clear()
            raise
        return [answers[place] for place in places]

    def notice_deallocations(self) -> None:
        """The connection's owner, or its driver, may have run DEALLOCATE ALL."""
        if self._prepared and self.conn is self._given:
            alive = self._alive()
            self._prepared = {s: name for s, name in self._prepared.items() if name in alive}

    def _alive(self) -> set[str]:
        names = run(self._given, "SELECT name FROM pg_catalog.pg_prepared_statements")
        return {name for (name,) in names if name.startswith(self._name)}

    def _connect(self) -> None:
        info = self._given.info
        # A server with no connection to spare only makes restores slower.
        with suppress(psycopg.OperationalError):
            self.conn = psycopg.connect(
                info.dsn,
                password=info.password,
                client_encoding=info.parameter_status("client_encoding"),
                application_name="publishrace",
                autocommit=True,
            )
            self._prepared.clear()
            run(self.conn, settings(local=False), AS_REPLICA.replace("LOCAL", "SESSION"))

    def close(self) -> None:
        if self.conn is not self._given:
            self.conn.close()
            self.conn = self._given
        if self._used:
            run(self._given, *(f"DEALLOCATE {name}" for name in self._alive()))
