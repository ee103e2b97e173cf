"""Lets time pass by making what is stored older."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import psycopg

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres import quiet
from pytest_publishrace.postgres.clock_types import Ageing
from pytest_publishrace.postgres.publications import unpublishing
from pytest_publishrace.postgres.quiet import Connection, oid_array, run

Column = tuple[str, str]
"""A table and one of its columns."""
Times = dict[Column, dict[str, str | None]]
"""What each column that can hold a time has in each row, by the row's key."""
Cells = Mapping[Column, Collection[str]]
"""Some rows' keys, for each column."""

_DAY = timedelta(days=1)
_LOCKED_TABLES = f"""
    SELECT relation FROM pg_locks
    WHERE pid IS DISTINCT FROM pg_backend_pid() AND database = {quiet.THIS_DATABASE}
      AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
      AND locktype = 'relation'"""
# A partitioned table is written through its root, so that rows can change partition.
# Sizing a table takes a lock, hence the CASE.
_COLUMNS = f"""
    WITH tables AS MATERIALIZED (
        SELECT oid, relkind FROM pg_class
        WHERE oid >= 16384 AND relkind IN ('r', 'p') AND NOT relispartition
          AND {quiet.user_schema("relnamespace::regnamespace::text")}
          AND CASE WHEN oid = ANY ({{locked}}) THEN false WHEN relkind = 'p' THEN true
                   WHEN relkind = 'r' THEN pg_relation_size(oid) > 0 END)
    SELECT oid, oid::regclass, relkind, quote_ident(attname), atttypid, EXISTS (
        SELECT FROM pg_index WHERE indrelid = attrelid AND (indisunique OR indisexclusion)
        AND (attnum = ANY (indkey) OR indexprs IS NOT NULL)), attgenerated, EXISTS (
        SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey))
    FROM tables JOIN pg_attribute ON attrelid = oid AND attnum > 0 AND NOT attisdropped
    ORDER BY attrelid, attnum"""
_PARTITIONS = """
    WITH RECURSIVE tree (oid) AS (
        SELECT {}::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
    SELECT oid FROM tree"""


@dataclass
class _Table:
    name: str
    partitioned: bool
    members: list[str]
    """Its oid, and those of its partitions."""
    keyed: bool
    """A time may be part of a unique key or choose the partition."""
    columns: list[str] = field(default_factory=list)
    primary: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    older: dict[str, str] = field(default_factory=dict)
    moving: dict[str, str] = field(default_factory=dict)
    """For each column of `older`, a condition on the rows in which it changes."""

    @property
    def key(self) -> str:
        """Names a row, whatever becomes of its times."""
        is_steady = self.primary and set(self.primary).isdisjoint(self.times)
        parts = self.primary if is_steady else [c for c in self.columns if c not in self.times]
        return f"hashtextextended(ROW({', '.join(parts)})::text, 0)"

    def spare(self, cells: Cells) -> None:
        for column, older in self.older.items():
            if keys := cells.get((self.name, column)):
                moves = f"{self.key} <> ALL ('{{{','.join(keys)}}}'::bigint[])"
                self.older[column] = f"CASE WHEN {moves} THEN {older} ELSE {column} END"
                self.moving[column] += f" AND {moves}"

    def select(self) -> str:
        return f"SELECT {self.key}, {', '.join(self.times)} FROM {self._source()}"

    def update(self) -> str:
        changes = ", ".join(f"{column} = {older}" for column, older in self.older.items())
        return f"UPDATE {self._source()} SET {changes} WHERE {self._unlocked()}"

    def reinsert(self) -> str:
        """All rows leave before any returns, so none collides with one that has yet to move."""
        values = ", ".join(self.older.get(column, column) for column in self.columns)
        return f"""
            WITH gone AS (DELETE FROM {self._source()} WHERE {self._unlocked()} RETURNING *)
            INSERT INTO {self.name} ({", ".join(self.columns)}) OVERRIDING SYSTEM VALUE
            SELECT {values} FROM gone WHERE (SELECT count(*) FROM gone) > 0"""

    def _source(self) -> str:
        return self.name if self.partitioned else f"ONLY {self.name}"

    def _unlocked(self) -> str:
        # The weaker lock gets past rows that are held only because another row refers to them.
        rows = f"""FROM {self._source()} WHERE {" OR ".join(self.moving.values())}
                   FOR {"UPDATE" if self.keyed else "NO KEY UPDATE"} SKIP LOCKED"""
        if self.partitioned:
            return f"(tableoid, ctid) IN (SELECT tableoid, ctid {rows})"
        return f"ctid = ANY (ARRAY(SELECT ctid {rows}))"


def advance(conn: Connection, delta: timedelta, spared: Cells | None = None) -> None:
    """Make every stored timestamp `delta` older, and every date its whole days older.

    The `spared` cells stay as they are, and so do rows and tables that others have locked.
    """
    if not isinstance(delta, timedelta):
        raise PublishraceError(f"advance() takes a datetime.timedelta, not {delta!r}.")
    if delta < timedelta(0):
        raise PublishraceError(f"advance() cannot turn time back, and was given minus {-delta}.")
    _shift(conn, delta, spared or {})


def make_older(conn: Connection, cells: Cells, delta: timedelta) -> None:
    """Move these times alone. A negative `delta` makes them younger."""
    others = {c: rows.keys() - cells.get(c, ()) for c, rows in stored_times(conn).items()}
    _shift(conn, delta, others)


def _shift(conn: Connection, delta: timedelta, spared: Cells) -> None:
    with _working(conn, f"make the stored timestamps {delta} older"):
        tables = _tables_with_times(conn, delta) if delta else []
        if not tables:
            return
        for table in tables:
            table.spare(spared)
        run(conn, "SAVEPOINT s")
        try:
            # Only a replica can change a key without the change cascading.
            free_keys = [t for t in tables if t.keyed and not quiet.is_superuser(conn)]
            _write(conn, tables, free_keys, [table.update() for table in tables])
        except psycopg.IntegrityError:
            run(conn, "ROLLBACK TO s")
            _write(conn, tables, tables, [t.reinsert() if t.keyed else t.update() for t in tables])


def stored_times(conn: Connection, columns: Collection[Column] | None = None) -> Times:
    """Those of these columns, or else of all."""
    times: Times = {}
    with _working(conn, "read the stored timestamps"):
        for table in _tables_with_times(conn, _DAY):
            named = {at: (table.name, column) for at, column in enumerate(table.times, 1)}
            wanted = {at: one for at, one in named.items() if columns is None or one in columns}
            rows = run(conn, table.select()) if wanted else []
            times |= {one: {row[0]: row[at] for row in rows} for at, one in wanted.items() if rows}
    return times


def filled(times: Times) -> Cells:
    return {column: [row for row in rows if rows[row]] for column, rows in times.items()}


@contextmanager
def _working(conn: Connection, purpose: str) -> Iterator[None]:
    settings = quiet.set_all(quiet.working_settings(conn), local=True)
    with quiet.explaining(conn, purpose), quiet.transaction(conn, settings):
        yield


def _write(
    conn: Connection, tables: list[_Table], unconstrained: list[_Table], statements: list[str]
) -> None:
    before, unmute = unpublishing(conn, [oid for table in tables for oid in table.members])
    run(conn, *before)
    for group, constraints in (unconstrained, True), (tables, False):
        if members := [oid for table in group for oid in table.members]:
            before, after = quiet.muting(conn, members, constraints=constraints)
            run(conn, *before)
            unmute += after
    run(conn, *statements, *unmute)


def _tables_with_times(conn: Connection, delta: timedelta) -> list[_Table]:
    locked = {oid for (oid,) in run(conn, _LOCKED_TABLES)}
    ageing, by_a_day = Ageing(conn, delta), Ageing(conn, _DAY)
    tables: dict[str, _Table] = {}
    for oid, name, kind, column, type_oid, is_key, generated, is_primary in run(
        conn, _COLUMNS.format(locked=oid_array(locked))
    ):
        if oid not in tables:
            members = [m for (m,) in run(conn, _PARTITIONS.format(oid))] if kind == "p" else [oid]
            tables[oid] = _Table(name, kind == "p", members, keyed=kind == "p")
        table, older = tables[oid], ageing.older(column, type_oid)
        table.keyed |= is_key == "t" and bool(older or generated)
        table.primary += [column] * (is_primary == "t")
        if not generated:
            table.columns.append(column)
            table.times += [column] * bool(older or by_a_day.older(column, type_oid))
            if older:
                table.older[column], table.moving[column] = older, f"num_nonnulls({column}) > 0"
    return [t for t in tables.values() if t.older and locked.isdisjoint(t.members)]
