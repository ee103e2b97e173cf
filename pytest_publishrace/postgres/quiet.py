"""Rewriting a user's rows without setting off their triggers, rules and foreign keys."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors, sql

from pytest_publishrace.errors import PublishraceError

Row = tuple[str | None, ...]

HELPER_SCHEMA = "_publishrace"
LOCK_TIMEOUT = "3s"

# With these, a value's text reads back as the same value, whatever the session prefers.
TEXT_FORMAT = {
    "search_path": "pg_catalog, pg_temp",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "xmloption": "content",
}
_WORKING = {
    "role": "none",
    "row_security": "off",
    "statement_timeout": "0",
    "client_min_messages": "error",
    "synchronous_commit": "off",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
}
AS_REPLICA = "SET LOCAL session_replication_role = replica"


def literal(value: str | None) -> str:
    return sql.quote(value)


def oid_array(oids: Iterable[int]) -> str:
    return f"'{{{','.join(map(str, oids))}}}'::oid[]"


def user_schema(name: str) -> str:
    """A condition on the SQL expression `name`."""
    return f"{name} NOT IN ('information_schema', '{HELPER_SCHEMA}') AND left({name}, 3) <> 'pg_'"


def settings(*, local: bool) -> str:
    wanted = {**TEXT_FORMAT, **_WORKING, "lock_timeout": LOCK_TIMEOUT}
    calls = (f"pg_catalog.set_config('{name}', '{to}', {local})" for name, to in wanted.items())
    return f"SELECT {', '.join(calls)}"


def run_all(conn: psycopg.Connection[Any], statements: Iterable[str]) -> list[list[Row]]:
    """Send the statements in one round trip; each one's rows come back as Postgres's text."""
    script = ";".join(statements)
    if not script:
        return []
    encoding = conn.info.encoding
    cursor = psycopg.Cursor(conn).execute(script.encode(encoding), prepare=False)
    results = []
    while result := cursor.pgresult:
        columns = range(result.nfields)
        raw = ([result.get_value(row, at) for at in columns] for row in range(result.ntuples))
        results.append(
            [tuple([None if v is None else v.decode(encoding) for v in row]) for row in raw]
        )
        if not cursor.nextset():
            break
    return results


def run(conn: psycopg.Connection[Any], *statements: str) -> list[Any]:
    """The rows of the last statement."""
    return run_all(conn, statements)[-1] if statements else []


@contextmanager
def transaction(conn: psycopg.Connection[Any], purpose: str) -> Iterator[None]:
    """A transaction with our settings, in which a failure becomes "Could not `purpose`"."""
    if not conn.closed and conn.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
        raise PublishraceError(f"Could not {purpose}: a BEGIN on this connection was never ended.")
    try:
        run(conn, "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", settings(local=True))
        yield
        run(conn, "COMMIT")
    except BaseException as error:
        with suppress(psycopg.Error):
            run(conn, "ROLLBACK")
        if isinstance(error, psycopg.Error):
            raise explained(conn, purpose, error) from error
        raise


def explained(
    conn: psycopg.Connection[Any], purpose: str, error: psycopg.Error
) -> PublishraceError:
    said = " ".join(filter(None, [error.diag.message_primary, error.diag.message_detail]))
    cause = said or str(error)
    if isinstance(error, errors.LockNotAvailable):
        holders = "".join(f"\n  backend {pid}: {held}" for pid, held in run(conn, _LOCK_HOLDERS))
        cause = f"waited {LOCK_TIMEOUT} for a lock. End these open transactions first:{holders}"
    elif isinstance(error, errors.InsufficientPrivilege):
        cause += f". Role {conn.info.user} must own the tables and sequences, or be a superuser."
    return PublishraceError(f"Could not {purpose}: {cause}")


_LOCK_HOLDERS = """
    SELECT pid, string_agg(DISTINCT relation::regclass::text, ', ') FROM pg_catalog.pg_locks
    WHERE granted AND relation >= 16384 AND pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    GROUP BY pid ORDER BY pid"""


def is_superuser(conn: psycopg.Connection[Any]) -> bool:
    return conn.info.parameter_status("is_superuser") == "on"


def muting(
    conn: psycopg.Connection[Any], tables: Iterable[int], *, constraints: bool
) -> tuple[list[str], list[str]]:
    """The DDL to run before and after writing to these tables.

    A superuser writes as a replica, which leaves little to switch off. With `constraints`, rows
    may also pass through states that foreign keys forbid.
    """
    oids, replica = oid_array(tables), is_superuser(conn)
    firing = "('A', 'R')" if replica else "('A', 'O')"
    enable = "CASE {} WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE' END"
    pairs = run(
        conn,
        f"""
        SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', tgrelid::regclass, tgname),
               format('ALTER TABLE ONLY %s %s TRIGGER %I',
                      tgrelid::regclass, {enable.format("tgenabled")}, tgname), oid
        FROM pg_trigger WHERE tgrelid = ANY ({oids}) AND tgenabled IN {firing}
          AND tgname !~ '^({HELPER_SCHEMA}|RI_ConstraintTrigger|PK_Constr|Unique_Constr)'
        UNION ALL
        SELECT format('ALTER TABLE %s DISABLE RULE %I', ev_class::regclass, rulename),
               format('ALTER TABLE %s %s RULE %I',
                      ev_class::regclass, {enable.format("ev_enabled")}, rulename), oid
        FROM pg_rewrite WHERE ev_class = ANY ({oids}) AND ev_enabled IN {firing} AND ev_type <> '1'
        UNION ALL
        SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
               format('ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s;'
                      'COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L', conrelid::regclass, conname,
                      pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')), oid
        FROM pg_constraint WHERE {constraints} AND coninhcount = 0 AND conparentid = 0
          AND (contype = 'f' AND NOT {replica} OR contype IN ('c', 'n') AND NOT convalidated)
          AND ARRAY[conrelid, confrelid] && ({oids} || ARRAY(
              SELECT pg_partition_ancestors(member)::oid FROM unnest({oids}) member))
        ORDER BY 3""",
    )
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
