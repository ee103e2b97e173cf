"""The two things that the contract does to a database whose tables it does not know."""

from collections.abc import Callable

from psycopg import sql

from pytest_publishrace.contract.waiting import eventually
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.quiet import user_schema

_TABLES = f"""
    SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' AND {user_schema("nspname")}"""
_LOCK_HOLDERS = """
    SELECT pid FROM pg_stat_activity a
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND (
        state = 'idle in transaction'
        OR EXISTS (SELECT FROM pg_locks WHERE pid = a.pid AND locktype = 'advisory' AND granted))"""


def lock_holders(db: RaceDb) -> set[int]:
    return {pid for (pid,) in db.execute(_LOCK_HOLDERS)}


def has_open_write(db: RaceDb) -> bool:
    writers = """SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND backend_xid IS NOT NULL"""
    return db.execute(writers).fetchone() is not None


def end_sessions(db: RaceDb, pids: set[int]) -> None:
    """What the server does when their process dies. Returns once their locks are free."""
    db.execute("SELECT pg_terminate_backend(pid, 5000) FROM unnest(%s::int[]) pid", [list(pids)])


class Writes:
    """Sees a heartbeat as a write to some table."""

    def __init__(self, db: RaceDb, assert_running: Callable[[], object]) -> None:
        self._db = db
        self._assert_running = assert_running
        # Each new version of a row has another xmin.
        stamp = sql.SQL("(SELECT sum(xmin::text::bigint) FROM ONLY {})")
        stamps = [stamp.format(sql.Identifier(*name)) for name in db.execute(_TABLES)]
        self._query = sql.SQL("SELECT {}").format(sql.SQL(", ").join(stamps)).as_string()

    def watch(self, seconds: float, until: set[int] | None = None) -> set[int]:
        """The tables that are written from now on. Ends early when all of `until` have been."""
        before = self._stamps()
        written: set[int] = set()

        def look() -> bool:
            self._assert_running()
            written.update(at for at, now in enumerate(self._stamps()) if now != before[at])
            return until is not None and written >= until

        eventually(look, seconds)
        return written

    def _stamps(self) -> tuple[object, ...]:
        return tuple(self._db.execute(self._query).fetchone() or ())
