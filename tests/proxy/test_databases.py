"""The proxy leads only to the databases of this run."""

import secrets
from contextlib import suppress
from functools import partial

import psycopg
import pytest

from pytest_publishrace import PublishraceError


@pytest.fixture
def name(race_db):
    name = f"Shop_{secrets.token_hex(4)}"
    yield name
    race_db.execute(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')


def connect(race_db, name):
    return psycopg.connect(race_db.dsn, dbname=name, autocommit=True)


@pytest.mark.parametrize("method", ["explore", "burst"])
def test_another_database_is_refused_though_the_application_hides_it(race, race_db, name, method):
    race_db.execute(f'CREATE DATABASE "{name}"')
    with psycopg.connect(**{**race_db.address.keywords(), "dbname": name}, autocommit=True) as real:
        real.execute("CREATE TABLE stock AS SELECT 1000 AS units")

        def sell():
            with suppress(psycopg.Error), connect(race_db, name) as conn:
                conn.execute("UPDATE stock SET units = units - 1")

        with pytest.raises(psycopg.OperationalError, match=f"asked for the database '{name}'"):
            connect(race_db, name)
        with pytest.raises(PublishraceError, match=f"asked for the database '{name}'"):
            getattr(race, method)([sell, sell])
        assert real.execute("TABLE stock").fetchone() == (1000,)


@pytest.mark.parametrize("maintenance", ["postgres", "template1"])
def test_a_migration_tool_can_make_and_use_a_database(race, race_db, name, maintenance):
    with connect(race_db, maintenance) as admin:
        assert admin.execute("SELECT current_database()").fetchone() == (race_db.address.dbname,)
        admin.execute(f'create database "{name}" TEMPLATE template0')
        with connect(race_db, name) as shadow:
            assert shadow.execute("SELECT current_database()").fetchone() == (name,)

    def read(database):
        with connect(race_db, database) as conn:
            conn.execute("TABLE pg_am")

    for database in maintenance, name:
        with pytest.raises(PublishraceError, match="no other is put back"):
            race.explore([partial(read, database)] * 2)


def test_a_failed_create_opens_nothing(race_db, name):
    race_db.execute(f'CREATE DATABASE "{name}"')
    with connect(race_db, "postgres") as admin, pytest.raises(psycopg.errors.DuplicateDatabase):
        admin.execute(f'CREATE DATABASE "{name}"')
    with pytest.raises(psycopg.OperationalError, match="asked for the database"):
        connect(race_db, name)
