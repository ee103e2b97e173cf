import httpx
import psycopg_pool
import pytest


@pytest.fixture(scope="package")
def http():
    with httpx.Client(trust_env=False) as client:
        yield client


@pytest.fixture
def sql(race_db):
    """Runs one statement as the application."""
    options = {"min_size": 3, "kwargs": {"autocommit": True}, "open": True}
    with psycopg_pool.ConnectionPool(race_db.dsn, **options) as pool:
        pool.wait()

        def sql(text):
            with pool.connection() as connection:
                return connection.execute(text)

        yield sql
