"""Who holds which inbox of a pool. Postgres picks the winner, by its own clock."""

import logging
import selectors
from collections.abc import Iterator, Sequence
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
_CHANNEL = "publishrace_inbox_released"

_CREATE = f"""
    CREATE TABLE {TABLE} (
        address text PRIMARY KEY,
        format smallint NOT NULL,
        lease_id text,
        expires_at timestamptz NOT NULL DEFAULT '-infinity'
    )"""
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
RELEASE = f"""
    UPDATE {TABLE} SET lease_id = NULL, expires_at = least(expires_at, now()) WHERE {_MINE}
    RETURNING pg_notify('{_CHANNEL}', '')"""


class Claims:
    def __init__(self, dsn: str, addresses: Sequence[str]) -> None:
        self._settings = {"connect_timeout": 10, **_parse(dsn)}
        self._addresses = sorted(addresses)
        with self._connect() as conn, conn.transaction():
            # Two first runs would otherwise collide in CREATE TABLE.
            conn.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [TABLE])
            # Not IF NOT EXISTS, which needs the right to create even when the table is there.
            if conn.execute("SELECT to_regclass(%s)", [TABLE]).fetchone() == (None,):
                conn.execute(_CREATE)
            other = conn.execute(f"SELECT format FROM {TABLE} WHERE format <> {FORMAT}").fetchone()
            if other:
                raise PublishraceError(
                    f"table {TABLE} has format {other[0]}; this publishrace reads format {FORMAT}"
                )
            conn.execute(
                f"INSERT INTO {TABLE} (address, format) SELECT unnest(%s::text[]), {FORMAT} "
                "ON CONFLICT DO NOTHING",
                [self._addresses],
            )

    def claim(self, length: timedelta, wait: float = 0) -> "Claim | None":
        """Take a free inbox. Failing that, wait up to that long for a release, and give None."""
        values = {"id": new_id(), "length": length, "addresses": self._addresses}
        with self._connect() as conn:
            releases: list[psycopg.Notify] = []
            if wait > 0:  # before the attempt, or a release in between goes unheard
                conn.add_notify_handler(releases.append)
                conn.execute(f"LISTEN {_CHANNEL}")
            if row := conn.execute(CLAIM, values).fetchone():
                return Claim(self, row[0], str(values["id"]))
            if wait > 0 and not releases:
                # psycopg's own wait never ends while a test has frozen the time.
                with selectors.DefaultSelector() as selector:
                    selector.register(conn, selectors.EVENT_READ)
                    selector.select(wait)
        return None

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

    def renew(self, length: timedelta) -> bool:
        return self._run(_RENEW, length=length)

    def held(self) -> bool:
        return self._run(_HELD)

    def release(self) -> None:
        try:
            self._run(RELEASE)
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
