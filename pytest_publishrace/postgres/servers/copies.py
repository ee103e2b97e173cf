"""Creates and drops one run's databases. The slow parts happen between tests."""

import itertools
import os
from contextlib import suppress

from psycopg import sql

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.servers.admin import Admin, Refused, Unreachable
from pytest_publishrace.postgres.servers.running import Running

RUN_NAME = "publishrace_[0-9a-f]{16}"
"""A run's sessions have this application_name, and its databases add _NUMBER."""

_END_SESSIONS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = {} AND (usename = current_user OR current_setting('is_superuser')::bool)"""
_NO_PRIVILEGE = "42501"


class Copies:
    def __init__(self, running: Running):
        self.run_name = f"publishrace_{os.urandom(8).hex()}"
        self.admin = Admin(running.address, self.run_name)
        self._dropper = Admin(running.address, self.run_name)
        self._user = running.address.user
        [[version]] = self.admin.run("SHOW server_version_num")
        # The default since 15 goes through the WAL. That spares a shared server a checkpoint.
        self._strategy = "STRATEGY FILE_COPY" if running.private and int(version) >= 150000 else ""
        self._numbers = itertools.count(1)
        self._ahead: tuple[str, str] | None = None
        self._ready: dict[str, str] = {}
        self._used: list[str] = []

    def take(self, template: str) -> str:
        """A copy of `template` that nobody has changed."""
        self.settle()
        if name := self._ready.pop(template, None):
            return name
        name = self._new_name()
        try:
            self.admin.run(*self._create(name, template))
        except Refused as error:
            if error.sqlstate != _NO_PRIVILEGE:
                raise
            role = sql.Identifier(self._user).as_string()
            raise PublishraceError(
                f"{error}\nEach test gets its own database, so the role needs the CREATEDB "
                f"privilege: ALTER ROLE {role} CREATEDB"
            ) from None
        return name

    def put_back(self, name: str, template: str) -> None:
        """The copy is unchanged, and can be taken again."""
        self._ready[template] = name

    def give_back(self, name: str) -> None:
        self.end_sessions(name)
        self._used.append(name)
        if name in self._ready:  # it was a template
            self._used.append(self._ready.pop(name))

    def end_sessions(self, name: str) -> None:
        self.settle()
        self.admin.run(_END_SESSIONS, name)

    def work_ahead(self, template: str) -> None:
        """Have the server make the next copy and drop an old one, with no thread of ours."""
        # DROP DATABASE sleeps 100 ms if a session is still ending, so the newest waits its turn.
        self.drop_used(keep=2)
        with suppress(PublishraceError):  # `take` meets the same error, and reports it
            if template not in self._ready:
                name = self._new_name()
                self.admin.send(*self._create(name, template))
                self._ahead = (template, name)
            if len(self._used) > 1:
                self._dropper.send(*_drop(self._used.pop(0)))

    def settle(self) -> None:
        """Wait for the work ahead, so that none of it runs beside a race."""
        ahead, self._ahead = self._ahead, None
        with suppress(Refused, Unreachable):
            self._dropper.collect()
        with suppress(Refused, Unreachable):
            self.admin.collect()
            self._ready.update([ahead] if ahead else [])

    def drop_used(self, keep: int = 0) -> None:
        while len(self._used) > keep:
            # A prepared transaction can pin a database. The end of the run tries again.
            with suppress(Refused):
                self.admin.run(*_drop(self._used.pop(0)))

    def close(self) -> None:
        self.admin.close()
        self._dropper.close()

    def _create(self, name: str, template: str) -> tuple[str, sql.Identifier, sql.Identifier]:
        statement = f"CREATE DATABASE {{}} TEMPLATE {{}} {self._strategy}"
        return statement, sql.Identifier(name), sql.Identifier(template)

    def _new_name(self) -> str:
        return f"{self.run_name}_{next(self._numbers)}"


def drop(admin: Admin, name: str) -> None:
    admin.run(_END_SESSIONS, name)
    admin.run(*_drop(name))


def _drop(name: str) -> tuple[str, sql.Identifier]:
    # Not FORCE: the sessions are ended already, and it needs privileges over autovacuum's.
    return "DROP DATABASE IF EXISTS {}", sql.Identifier(name)
