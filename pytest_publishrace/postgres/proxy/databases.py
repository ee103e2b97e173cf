"""Which databases the proxy leads to. No I/O.

It logs in with the user's own credentials, and restores one database. So a client that names
another must not get through: that may be the user's real data.
"""

import re

from pytest_publishrace.postgres.proxy import wire

_MAINTENANCE = (b"postgres", b"template1")
_CREATED = re.compile(rb'create\s+database\s+(?:"((?:[^"]|"")+)"|([^\s;]+))', re.IGNORECASE)
_LONGEST_NAME = 63


class Databases:
    def __init__(self, own: str) -> None:
        self.own = own.encode()
        self._created: set[bytes] = set()

    def route(self, name: bytes) -> bytes:
        """The database for a client that asks for `name`.

        Django and migration tools open a maintenance database to create another. Any will do for
        that, and people keep real data in `postgres`.
        """
        if name in _MAINTENANCE:
            return self.own
        if name != self.own and name[:_LONGEST_NAME] not in self._created:
            raise wire.Refusal("3D000", self.complaint(name))
        return name

    def note_created(self, sql: bytes) -> None:
        """Such as a migration tool's shadow database. `sql` has succeeded."""
        if found := _CREATED.search(sql):
            name = found[1].replace(b'""', b'"') if found[1] else found[2].lower()
            self._created.add(name[:_LONGEST_NAME])

    def complaint(self, name: bytes) -> str:
        asked, own = (text.decode(errors="replace") for text in (name, self.own))
        return (
            f"The application asked for the database {asked!r}, but this test's is {own!r}, and "
            "no other is put back between runs. Take the database's name from race_db.dsn too."
        )
