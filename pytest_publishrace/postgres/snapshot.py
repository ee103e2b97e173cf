"""Puts a database back as it was."""

from typing import Any

import psycopg

from pytest_publishrace.postgres.quiet import AS_REPLICA, literal, run, transaction, user_schema


class Snapshot:
    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        self._conn = conn
        self._script = [AS_REPLICA]
        with transaction(conn, "take a snapshot"):
            for name, kind, columns in run(
                conn,
                f"""SELECT c.oid::regclass, relkind, (SELECT string_agg(quote_ident(attname), ',')
                    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                    AND attgenerated = '') FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                    WHERE relkind IN ('r', 'S') AND {user_schema("nspname")}""",
            ):
                if kind == "S":
                    [(value, called)] = run(conn, f"SELECT last_value, is_called FROM {name}")
                    self._script.append(f"SELECT setval({literal(name)}, {value}, '{called}')")
                    continue
                self._script.append(f"DELETE FROM ONLY {name}")
                if rows := run(conn, f"SELECT {columns} FROM ONLY {name}"):
                    values = ",".join(f"({','.join(map(literal, row))})" for row in rows)
                    into = f"INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE"
                    self._script.append(f"{into} VALUES {values}")

    def restore(self) -> None:
        with transaction(self._conn, "restore the database"):
            run(self._conn, *self._script)

    def close(self) -> None:
        self._script = []
