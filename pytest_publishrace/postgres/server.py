"""Hands out clean databases."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

from psycopg.sql import Identifier

from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.admin import Admin
from pytest_publishrace.postgres.running import Running


class Server:
    def __init__(self, running: Running):
        self._running = running
        self._names = (f"publishrace_{os.urandom(8).hex()}_{n}" for n in itertools.count())
        self._admin = Admin(running.address)
        [[version]] = self._admin.run("SHOW server_version")
        self.description = f"Postgres {version.split()[0]}, {running.origin}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._admin.close()

    @contextmanager
    def database(self, migrate: object = None) -> Iterator[Address]:
        name = next(self._names)
        self._admin.run("CREATE DATABASE {}", Identifier(name))
        try:
            yield replace(self._running.address, dbname=name)
        finally:
            self._admin.run("DROP DATABASE {} (FORCE)", Identifier(name))
