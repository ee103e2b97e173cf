"""Roles belong to the server, not to a database. On our own server a test's are taken away."""

from contextlib import suppress

from psycopg.sql import Identifier

from pytest_publishrace.postgres.servers.admin import Refused
from pytest_publishrace.postgres.servers.copies import Copies

_STATE = """
SELECT 'role', oid::text, rolname::text FROM pg_authid UNION ALL
SELECT 'defaults', setrole::text, setconfig::text FROM pg_db_role_setting WHERE setdatabase = 0"""


class Roles:
    """Which roles there are, and their ALTER ROLE ... SET defaults, at construction."""

    def __init__(self, copies: Copies):
        self._copies = copies
        self._kept = self._read()

    def restore(self) -> None:
        admin, now = self._copies.admin, self._read()
        if now == self._kept:
            return
        self._copies.drop_used()  # their tables may belong to the roles
        for kind, oid in now.keys() - self._kept.keys():
            if kind == "role":
                # If something outside the test's database depends on it, it is meant to stay.
                with suppress(Refused):
                    admin.run("DROP ROLE {}", Identifier(now[kind, oid]))
        admin.run("DELETE FROM pg_db_role_setting WHERE setdatabase = 0")
        for (kind, oid), defaults in self._kept.items():
            if kind == "defaults":
                admin.run("INSERT INTO pg_db_role_setting VALUES (0, {}, {})", oid, defaults)

    def _read(self) -> dict[tuple[str, str], str]:
        return {(kind, oid): value for kind, oid, value in self._copies.admin.run(_STATE)}
