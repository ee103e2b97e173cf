"""Rewriting a user's rows without setting off their triggers, rules and foreign keys."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors, generators, pq

from pytest_publishrace.errors import PublishraceError

Connection = psycopg.Connection[Any]
Rows = list[tuple[Any, ...]]
"""Each value is Postgres's own text, or None."""

HELPER = "_publishrace"
"""The schema of our helper objects, and the start of their names."""
LOCK_TIMEOUT = "3s"

# With these, a value's text reads back as the same value, whatever the session prefers.
TEXT_FORMAT = {
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
}
_WORKING = {
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "xmloption": "content",
    "row_security": "off",
    "statement_timeout": "0",
    "client_min_messages": "error",
    "synchronous_commit": "off",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
}
THIS_DATABASE = "(SELECT oid FROM pg_database WHERE datname = current_database())"
_LOCK_HOLDERS = f"""
    SELECT pid, string_agg(DISTINCT relation::regclass::text, ', ') FROM pg_locks
    WHERE granted AND relation >= 16384 AND pid IS DISTINCT FROM pg_backend_pid()
      AND database = {THIS_DATABASE} GROUP BY pid ORDER BY pid"""
_ROWS_HIDDEN_FROM_OWNER = """
    SELECT oid::regclass FROM pg_class
    WHERE oid >= 16384 AND relforcerowsecurity AND row_security_active(oid)"""


def literal(value: str | None) -> str:
    if value is None:
        return "NULL"
    return "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"


def oid_array(oids: Iterable[str]) -> str:
    return f"'{{{','.join(oids)}}}'::oid[]"


def user_schema(name: str) -> str:
    """A condition on the SQL expression `name`."""
    return f"{name} NOT IN ('information_schema', '{HELPER}') AND left({name}, 3) <> 'pg_'"


# The user's functions in checks, indexes and generated columns often call others by a bare name.
_EVERY_SCHEMA = f"""concat_ws(', ', 'pg_catalog', nullif(current_setting('search_path'), ''),
    (SELECT string_agg(quote_ident(nspname), ', ') FROM pg_namespace
     WHERE {user_schema("nspname")}))"""


def working_settings(conn: Connection) -> dict[str, str]:
    """A superuser works as a replica, for which triggers, rules and foreign keys stay silent."""
    replica = {"session_replication_role": "replica"} if is_superuser(conn) else {}
    ours = {**TEXT_FORMAT, **_WORKING, **replica, "lock_timeout": LOCK_TIMEOUT}
    return {name: literal(to) for name, to in ours.items()} | {"search_path": _EVERY_SCHEMA}


def set_all(settings: Mapping[str, str], *, local: bool) -> str:
    """The values are SQL."""
    calls = (f"pg_catalog.set_config('{name}', {to}, {local})" for name, to in settings.items())
    return f"SELECT pg_catalog.concat({', '.join(calls)})"


def is_superuser(conn: Connection) -> bool:
    return conn.pgconn.parameter_status(b"is_superuser") == b"on"


def run_all(conn: Connection, statements: Iterable[str]) -> list[Rows]:
    """Send the statements in one round trip, and return the rows of each."""
    script, encoding = ";".join(statements), conn.info.encoding
    if not script:
        return []
    # A cursor would answer each ALTER and DROP with a DEALLOCATE ALL.
    with conn.lock:
        conn.pgconn.send_query(script.encode(encoding, "surrogateescape"))
        results = conn.wait(generators.execute(conn.pgconn))
    answers = []
    for result in results:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result, encoding)
        rows = []
        for row in range(result.ntuples):
            raw = [result.get_value(row, column) for column in range(result.nfields)]
            text = [None if v is None else v.decode(encoding, "surrogateescape") for v in raw]
            rows.append(tuple(text))
        answers.append(rows)
    return answers


def run(conn: Connection, *statements: str) -> Rows:
    """The rows of the last statement."""
    return run_all(conn, statements)[-1] if statements else []


def drop_helpers(conn: Connection, *drops: str) -> None:
    """Their schema goes with the last of them."""
    others = f"""SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass
                 AND refobjid = to_regnamespace('{HELPER}') LIMIT 1"""
    if not run(conn, *drops, others):
        run(conn, f"DROP SCHEMA IF EXISTS {HELPER}")


@contextmanager
def explaining(conn: Connection, purpose: str) -> Iterator[None]:
    """Turn a failure into "Could not `purpose`", with its cause."""
    if conn.pgconn.transaction_status in (
        pq.TransactionStatus.INTRANS,
        pq.TransactionStatus.INERROR,
    ):
        raise PublishraceError(f"Could not {purpose}: a BEGIN on this connection was never ended.")
    try:
        yield
    except psycopg.Error as error:
        said = ". ".join(filter(None, [error.diag.message_primary, error.diag.message_detail]))
        cause = said or str(error)
        if isinstance(error, errors.LockNotAvailable):
            cause = f"waited {LOCK_TIMEOUT} for a lock. End the open transactions first."
            cause += "".join(f"\n  backend {p} holds {on}" for p, on in run(conn, _LOCK_HOLDERS))
        elif isinstance(error, errors.InsufficientPrivilege):
            cause += f". The role {conn.info.user} must own it or be a superuser."
        raise PublishraceError(f"Could not {purpose}: {cause}") from error


@contextmanager
def transaction(conn: Connection, *first: str) -> Iterator[None]:
    """A transaction in which every row can be seen."""
    try:
        run(conn, "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", *first)
        secured = [] if is_superuser(conn) else run(conn, _ROWS_HIDDEN_FROM_OWNER)
        run(conn, *(f"ALTER TABLE {name} NO FORCE ROW LEVEL SECURITY" for (name,) in secured))
        yield
        run(conn, *(f"ALTER TABLE {n} FORCE ROW LEVEL SECURITY" for (n,) in secured), "COMMIT")
    except BaseException:
        with suppress(psycopg.Error):
            run(conn, "ROLLBACK")
        raise


def muting(
    conn: Connection, tables: Iterable[str], *, constraints: bool
) -> tuple[list[str], list[str]]:
    """The DDL to run before and after writing to the tables with these oids.

    The working settings leave a superuser little to switch off. With `constraints`,
    rows may pass through states that a foreign key forbids, and may break a NOT VALID rule.
    """
    oids, replica = oid_array(tables), is_superuser(conn)
    firing = "('A', 'R')" if replica else "('A', 'O')"
    mode = "CASE {} WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END"
    pairs = run(
        conn,
        f"""
        SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', tgrelid::regclass, tgname),
               format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I',
                      tgrelid::regclass, {mode.format("tgenabled")}, tgname), oid
        FROM pg_trigger WHERE tgrelid = ANY ({oids}) AND tgenabled IN {firing}
          AND (NOT tgisinternal OR tgconstrindid = 0) AND strpos(tgname, '{HELPER}') = 0
        UNION ALL
        SELECT format('ALTER TABLE %s DISABLE RULE %I', ev_class::regclass, rulename),
               format('ALTER TABLE %s ENABLE %s RULE %I',
                      ev_class::regclass, {mode.format("ev_enabled")}, rulename), oid
        FROM pg_rewrite WHERE ev_class = ANY ({oids}) AND ev_enabled IN {firing} AND ev_type <> '1'
        UNION ALL
        SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
               format('ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s;'
                      'COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L', conrelid::regclass, conname,
                      pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')), oid
        FROM pg_constraint WHERE {constraints} AND oid >= 16384 AND coninhcount = 0
          AND (contype = 'f' AND NOT {replica} OR contype IN ('c', 'n') AND NOT convalidated)
          AND conparentid = 0 AND ARRAY[conrelid, confrelid] && ({oids} || ARRAY(
              SELECT pg_partition_ancestors(member)::oid FROM unnest({oids}) member))
        ORDER BY 3""",
    )
    if not pairs:
        return [], []
    # A table with checks still pending cannot be altered.
    return [p[0] for p in pairs], ["SET CONSTRAINTS ALL IMMEDIATE", *(p[1] for p in pairs)]
