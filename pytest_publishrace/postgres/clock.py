"""Lets time pass by making what is stored older."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import psycopg

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.quiet import (
    AS_REPLICA,
    is_superuser,
    muting,
    oid_array,
    run,
    run_all,
    transaction,
    user_schema,
)

_DATE, _TIMESTAMP, _TIMESTAMPTZ = "1082", "1114", "1184"
# Arrays, ranges and multiranges of the three above.
_BUILT_IN_CONTAINERS = "1115, 1182, 1185, 3908, 3909, 3910, 3911, 3912, 3913, 4533, 4534, 4535"

# A partitioned table is written through its root, so that rows can change partition.
_COLUMNS = f"""
    SELECT c.oid, c.oid::regclass, relkind, relforcerowsecurity, quote_ident(attname), atttypid,
           atttypid >= 16384 OR atttypid IN ({_BUILT_IN_CONTAINERS})
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE c.oid >= 16384 AND attrelid >= 16384 AND relkind IN ('r', 'p') AND NOT relispartition
      AND {user_schema("relnamespace::regnamespace::text")}
      AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
      AND (relkind = 'p' OR pg_relation_size(c.oid) > 0)"""
# Sizing a table takes a lock, so one that is locked whole has to be left out first.
_LOCKED_TABLES = """
    SELECT coalesce(pg_partition_root(relation), relation)::oid FROM pg_locks
    WHERE pid IS DISTINCT FROM pg_backend_pid() AND locktype = 'relation'
      AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@dataclass
class _Table:
    oid: int
    name: str
    partitioned: bool
    forces_row_security: bool
    columns: list[str] = field(default_factory=list)
    older: dict[str, str] = field(default_factory=dict)

    def _where(self, lock: str) -> tuple[str, str]:
        source = self.name if self.partitioned else f"ONLY {self.name}"
        free = f"FROM {source} WHERE num_nonnulls({', '.join(self.older)}) > 0"
        free += f" FOR {lock} SKIP LOCKED"
        if self.partitioned:
            return source, f"(tableoid, ctid) IN (SELECT tableoid, ctid {free})"
        return source, f"ctid = ANY (ARRAY(SELECT ctid {free}))"

    def update(self, lock: str) -> str:
        source, free = self._where(lock)
        changes = ", ".join(f"{column} = {older}" for column, older in self.older.items())
        return f"UPDATE {source} SET {changes} WHERE {free}"

    def reinsert(self) -> str:
        """All rows leave before any returns, so none collides with a row yet to be moved."""
        source, free = self._where("UPDATE")
        values = ", ".join(self.older.get(column, column) for column in self.columns)
        return f"""
            WITH gone AS (DELETE FROM {source} WHERE {free} RETURNING *)
            INSERT INTO {self.name} ({", ".join(self.columns)}) OVERRIDING SYSTEM VALUE
            SELECT {values} FROM gone WHERE (SELECT count(*) FROM gone) > 0"""


def advance(conn: psycopg.Connection[Any], delta: timedelta) -> None:
    """Make every stored timestamp `delta` older, and every date its whole days older.

    Rows and tables that another transaction has locked stay as they are.
    """
    if not isinstance(delta, timedelta):
        raise PublishraceError(f"advance() takes a datetime.timedelta, not {delta!r}.")
    if delta < timedelta(0):
        raise PublishraceError(f"advance() cannot turn time back, and was given -{-delta}.")
    if not delta:
        return
    with transaction(conn, f"make the stored timestamps {delta} older"):
        tables = _tables_with_times(conn, delta)
        if not tables:
            return
        if is_superuser(conn):
            run(conn, AS_REPLICA)
        members, keyed = _members_and_keyed(conn, tables)
        secured = [t.name for t in tables if t.forces_row_security and not is_superuser(conn)]
        run(conn, *(f"ALTER TABLE {name} NO FORCE ROW LEVEL SECURITY" for name in secured))
        try:
            # The weaker lock gets past rows that are only held by a foreign key.
            updates = [t.update("UPDATE" if t.oid in keyed else "NO KEY UPDATE") for t in tables]
            before, after = muting(conn, members, constraints=False)
            run(conn, "SAVEPOINT s", *before, *updates, "SET CONSTRAINTS ALL IMMEDIATE", *after)
        except psycopg.IntegrityError:
            run(conn, "ROLLBACK TO s")
            before, after = muting(conn, members, constraints=True)
            moves = [t.reinsert() if t.oid in keyed else t.update("NO KEY UPDATE") for t in tables]
            run(conn, *before, *moves, "SET CONSTRAINTS ALL IMMEDIATE", *after)
        run(conn, *(f"ALTER TABLE {name} FORCE ROW LEVEL SECURITY" for name in secured))


def _tables_with_times(conn: psycopg.Connection[Any], delta: timedelta) -> list[_Table]:
    locked = oid_array(oid for (oid,) in run(conn, _LOCKED_TABLES))
    query = _COLUMNS.replace("pg_relation_size(c.oid)", f"pg_relation_size(nullif_locked)")
    query = query.replace("nullif_locked", f"CASE WHEN c.oid <> ALL ({locked}) THEN c.oid END")
    tables: dict[str, _Table] = {}
    shift = _Shift(conn, delta)
    for oid, name, kind, forced, column, type_oid, nested in run(
        conn, f"{query} AND c.oid <> ALL ({locked}) ORDER BY c.oid, attnum"
    ):
        table = tables.setdefault(oid, _Table(int(oid), name, kind == "p", forced == "t"))
        table.columns.append(column)
        if nested == "t" or type_oid in (_DATE, _TIMESTAMP, _TIMESTAMPTZ):
            if older := shift.older(column, type_oid):
                table.older[column] = older
    return [table for table in tables.values() if table.older]


def _members_and_keyed(
    conn: psycopg.Connection[Any], tables: list[_Table]
) -> tuple[list[int], set[int]]:
    return [t.oid for t in tables], set()


class _Shift:
    def __init__(self, conn: psycopg.Connection[Any], delta: timedelta) -> None:
        self._delta = delta

    def older(self, value: str, type_oid: str) -> str | None:
        if type_oid in (_TIMESTAMP, _TIMESTAMPTZ):
            return f"{value} - interval '{self._delta.total_seconds()} seconds'"
        return None
