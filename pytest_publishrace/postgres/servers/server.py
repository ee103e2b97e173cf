"""A running server, which hands out clean databases."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from psycopg.sql import Identifier

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.servers.admin import Refused, Unreachable
from pytest_publishrace.postgres.servers.copies import Copies
from pytest_publishrace.postgres.servers.fitness import require_own_database
from pytest_publishrace.postgres.servers.given import leaving_no_databases
from pytest_publishrace.postgres.servers.roles import Roles
from pytest_publishrace.postgres.servers.running import Running
from pytest_publishrace.postgres.servers.templates import Migrate, carry_over, run_migrations

_MOST_TEMPLATES = 16


class Server:
    def __init__(self, running: Running, stack: ExitStack):
        self._running = running
        self.client = running.client
        self._lock = threading.RLock()
        self._in_use = 0
        # template1, as createdb does: it is where an administrator puts extensions for others.
        self._empty = "template0" if running.address.dbname == "template1" else "template1"
        self._templates: dict[Migrate, str | PublishraceError] = {}
        self._copies = stack.enter_context(closing(Copies(running)))
        [[version]] = self._copies.admin.run("SHOW server_version")
        self.description = f"Postgres {version.split()[0]}, {running.origin}"
        self._roles = Roles(self._copies) if running.private else None
        if not running.private:
            stack.enter_context(leaving_no_databases(running.address, self._copies))
            first = self._copies.take(self._empty)
            require_own_database(self._address(first))
            self._copies.put_back(first, self._empty)

    @contextmanager
    def database(self, migrate: Migrate | None = None) -> Iterator[Address]:
        """A database for the length of the block: empty, or as `migrate(dsn)` leaves it.

        Each `migrate` runs once, and the databases are copies of its result.
        """
        with self._housekeeping():
            template = self._empty if migrate is None else self._template(migrate)
            name = self._copies.take(template)
            if migrate is not None:
                carry_over(self._copies.admin, template, name)
            self._in_use += 1
        try:
            yield self._address(name)
        finally:
            with self._housekeeping():
                self._in_use -= 1
                self._copies.give_back(name)
                if self._roles and not self._in_use:
                    self._roles.restore()
                self._copies.work_ahead(template)
                if self._in_use:
                    self._copies.settle()

    def _template(self, migrate: Migrate) -> str:
        if not callable(migrate):
            raise PublishraceError(
                "publishrace_migrate must return a function that takes a DSN, "
                f"not a {type(migrate).__name__}."
            )
        if migrate not in self._templates:
            # A fixture of narrow scope makes a new function for every test.
            if len(self._templates) >= _MOST_TEMPLATES:
                oldest = self._templates.pop(next(iter(self._templates)))
                if isinstance(oldest, str):
                    self._copies.give_back(oldest)
            self._templates[migrate] = self._migrated(migrate)
        template = self._templates[migrate]
        if isinstance(template, PublishraceError):
            raise template.with_traceback(None)
        return template

    def _migrated(self, migrate: Migrate) -> str | PublishraceError:
        name = self._copies.take(self._empty)
        try:
            run_migrations(migrate, self._address(name))
        except PublishraceError as failure:
            return failure  # kept, since a second attempt would trip over the first one's roles
        self._copies.admin.run("ALTER DATABASE {} ALLOW_CONNECTIONS false", Identifier(name))
        self._copies.end_sessions(name)
        if self._roles:
            self._roles = Roles(self._copies)
        return name

    def _address(self, name: str) -> Address:
        return replace(self._running.address, dbname=name)

    @contextmanager
    def _housekeeping(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (Refused, Unreachable) as error:
                raise PublishraceError(f"{error}{self._running.log()}") from None
