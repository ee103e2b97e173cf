"""Who holds which inbox of a pool. Postgres picks the winner, by its own clock."""

import logging
import selectors
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail.lease import new_id

FORMAT = 1
TABLE = "publishrace_inbox_leases"
RESTS = "publishrace_inbox_rests"
"""Only leases without a label make and read this table."""
_CHANNEL = "publishrace_inbox_released"

_COLUMNS = {
    TABLE: "lease_id text, expires_at timestamptz NOT NULL DEFAULT '-infinity'",
    RESTS: "since timestamptz NOT NULL DEFAULT '-infinity', taken text[] NOT NULL DEFAULT '{}'",
}
# The inbox that has been idle longest is the least likely to get a late mail.
CLAIM = f"""
    UPDATE {TABLE} SET lease_id = %(id)s, expires_at = now() + %(length)s
    WHERE address = (
        SELECT address FROM {TABLE} WHERE address = ANY(%(addresses)s) AND expires_at <= now()
        ORDER BY expires_at, address LIMIT 1 FOR UPDATE SKIP LOCKED
    ) RETURNING address"""
_MINE = "address = %(address)s AND lease_id = %(id)s"
_RENEW = f"UPDATE {TABLE} SET expires_at = now() + %(length)s WHERE {_MINE}"
_HELD = f"SELECT FROM {TABLE} WHERE {_MINE} AND expires_at > now()"
# A lease that ends without its mail leaves its id behind, as a dead one does.
RELEASE = f"""
    UPDATE {TABLE} SET expires_at = least(expires_at, now()),
        lease_id = CASE WHEN NOT %(settled)s THEN lease_id END
    WHERE {_MINE} RETURNING pg_notify('{_CHANNEL}', '')"""

_BOTH = f"{TABLE} JOIN {RESTS} USING (address) WHERE address = ANY(%(addresses)s)"
# `since` keeps the time of a miss while leases with a label come and go.
_WAKES = "greatest(since, CASE WHEN lease_id IS NOT NULL THEN expires_at END) + %(rest)s"
_AWAKE = f"""
    SELECT address, taken FROM {_BOTH} AND expires_at <= now() AND {_WAKES} <= now()
    ORDER BY expires_at, address LIMIT 1 FOR UPDATE SKIP LOCKED"""
_SHORTEST_REST = f"""
    SELECT min({_WAKES}) - now() FROM {_BOTH}
    HAVING every(expires_at <= now() AND {_WAKES} > now())"""
# The miss is booked before the mail is sent, in case the run dies.
_BOOK_MISS = f"UPDATE {RESTS} SET since = now() + %(length)s WHERE address = ANY(%(addresses)s)"
_BOOK_END = f"""
    UPDATE {RESTS} SET since = CASE WHEN %(settled)s THEN '-infinity' ELSE now() END,
        taken = (%(taken)s::text[] || taken)[:100]
    WHERE address = (SELECT address FROM {TABLE} WHERE {_MINE} FOR UPDATE)"""


class Claims:
    def __init__(self, dsn: str, addresses: Sequence[str]) -> None:
        self._settings = {"connect_timeout": 10, **_parse(dsn)}
        self._addresses = sorted(addresses)
        self._ready: set[str] = set()
        self._prepare(TABLE)

    def claim(
        self, length: timedelta, wait: float = 0, rest: timedelta | None = None
    ) -> "Claim | None":
        """Take a free inbox. Failing that, wait up to that long for a release, and give None.

        `rest` is for a lease without a label: the inbox must have had no miss for that long.
        """
        if rest is not None:
            self._prepare(RESTS)
        with self._connect() as conn:
            releases: list[psycopg.Notify] = []
            if wait > 0:  # before the attempt, or a release in between goes unheard
                conn.add_notify_handler(releases.append)
                conn.execute(f"LISTEN {_CHANNEL}")
            if claim := self._attempt(conn, length, rest):
                return claim
            if wait > 0 and not releases:
                # psycopg's own wait never ends while a test has frozen the time.
                with selectors.DefaultSelector() as selector:
                    selector.register(conn, selectors.EVENT_READ)
                    selector.select(wait)
        return None

    def shortest_rest(self, rest: timedelta) -> timedelta | None:
        """The time until the first inbox wakes, if all are resting."""
        with self._connect() as conn:
            row = conn.execute(
                _SHORTEST_REST, {"addresses": self._addresses, "rest": rest}
            ).fetchone()
        return row[0] if row else None

    def _attempt(
        self, conn: psycopg.Connection[Any], length: timedelta, rest: timedelta | None
    ) -> "Claim | None":
        id = new_id()
        values = {"id": id, "length": length, "rest": rest, "addresses": self._addresses}
        if rest is None:
            row = conn.execute(CLAIM, values).fetchone()
            return Claim(self, row[0], id) if row else None
        with conn.transaction():
            if not (row := conn.execute(_AWAKE, values).fetchone()):
                return None
            for statement in CLAIM, _BOOK_MISS:
                conn.execute(statement, values | {"addresses": [row[0]]})
        return Claim(self, row[0], id, labelled=False, taken=frozenset(row[1]))

    def _prepare(self, table: str) -> None:
        if table in self._ready:
            return
        with self._connect() as conn, conn.transaction():
            # Two first runs would otherwise collide in CREATE TABLE.
            conn.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [table])
            # Not IF NOT EXISTS, which needs the right to create even when the table is there.
            if conn.execute("SELECT to_regclass(%s)", [table]).fetchone() == (None,):
                columns = f"address text PRIMARY KEY, format smallint NOT NULL, {_COLUMNS[table]}"
                conn.execute(f"CREATE TABLE {table} ({columns})")
            other = conn.execute(f"SELECT format FROM {table} WHERE format <> {FORMAT}").fetchone()
            if other:
                raise PublishraceError(
                    f"table {table} has format {other[0]}; this publishrace reads format {FORMAT}"
                )
            conn.execute(
                f"INSERT INTO {table} (address, format) SELECT unnest(%s::text[]), {FORMAT} "
                "ON CONFLICT DO NOTHING",
                [self._addresses],
            )
        self._ready.add(table)

    def count(self, statement: str, **values: object) -> int:
        with self._connect() as conn:
            return conn.execute(statement, values).rowcount

    @contextmanager
    def _connect(self) -> Iterator[psycopg.Connection[Any]]:
        """A connection for each use, so that none has to outlive a long window."""
        try:
            with psycopg.connect(**self._settings, autocommit=True) as conn:
                yield conn
        except psycopg.Error as error:
            raise PublishraceError(f"the pool's database: {str(error).strip()!r}") from None


@dataclass(frozen=True)
class Claim:
    """Every statement names the lease, so a holder that wakes late cannot touch its successor."""

    claims: Claims
    address: str
    lease_id: str
    labelled: bool = True
    taken: frozenset[str] = frozenset()

    def renew(self, length: timedelta) -> bool:
        return self._run(_RENEW, length=length)

    def held(self) -> bool:
        return self._run(_HELD)

    def release(self, settled: bool = True, taken: Collection[str] = ()) -> None:
        try:
            if not self.labelled:
                ids = [each for each in taken if each.isprintable()]
                self._run(_BOOK_END, settled=settled, taken=ids)
            self._run(RELEASE, settled=settled)
        except PublishraceError as error:  # must not hide the check's verdict
            logging.getLogger("publishrace.mail").warning(
                "%s stays claimed until its lease expires: %s", self.address, error
            )

    def _run(self, statement: str, **values: object) -> bool:
        return bool(self.claims.count(statement, address=self.address, id=self.lease_id, **values))


def _parse(dsn: str) -> dict[str, Any]:
    """libpq's own complaints quote the text, and with it the password."""
    try:
        settings = conninfo_to_dict(dsn)
    except psycopg.Error:
        settings = None
    # An unescaped @ or / in a password moves a part of it into the host or the database name.
    if settings is None or any("@" in str(settings.get(key))[1:] for key in ("host", "dbname")):
        raise PublishraceError(
            "the pool's DSN is not a valid Postgres URL; percent-encode @, / and % in its password"
        )
    return settings
