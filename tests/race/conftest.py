from contextlib import ExitStack

import pytest
from psycopg_pool import ConnectionPool


@pytest.fixture
def open_pool(race_db):
    with ExitStack() as pools:

        def open_pool(size=4, **kwargs):
            pool = pools.enter_context(ConnectionPool(race_db.dsn, min_size=size, kwargs=kwargs))
            pool.wait()
            return pool

        yield open_pool


class Counter:
    """The smallest application with a race: one row, read and written back."""

    def __init__(self, race_db, pool):
        self.race_db, self.pool = race_db, pool
        race_db.execute("CREATE TABLE counter (n int); INSERT INTO counter VALUES (0)")

    def racy(self, between=lambda: None):
        with self.pool.connection() as conn:
            (n,) = conn.execute("SELECT n FROM counter").fetchone()
            between()
            conn.execute("UPDATE counter SET n = %s", [n + 1])

    def locked(self):
        with self.pool.connection() as conn:
            (n,) = conn.execute("SELECT n FROM counter FOR UPDATE").fetchone()
            conn.execute("UPDATE counter SET n = %s", [n + 1])

    def atomic(self):
        self.run("UPDATE counter SET n = n + 1")

    def run(self, sql):
        with self.pool.connection() as conn:
            conn.execute(sql)

    @property
    def value(self):
        return self.race_db.execute("SELECT n FROM counter").fetchone()[0]

    def check(self, run):
        assert self.value == len(run.results)


@pytest.fixture
def counter(race_db, open_pool):
    return Counter(race_db, open_pool())
