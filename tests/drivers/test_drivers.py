"""Each driver's race is found, and its fix cleared, with default settings."""

from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial

import asyncpg
import httpx
import pytest
from fastapi.testclient import TestClient
from psycopg2.pool import ThreadedConnectionPool
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from sqlalchemy import create_engine, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from fixtures.drivers import (
    SCHEMA,
    with_asyncpg,
    with_fastapi,
    with_psycopg,
    with_psycopg2,
    with_sqlalchemy,
)
from pytest_publishrace import RaceFound


@contextmanager
def psycopg_pool(dsn, fixed, **options):
    with ConnectionPool(dsn, **options) as pool:
        yield with_psycopg.BoxOffice(pool, fixed).book


@contextmanager
def psycopg2_pool(dsn, fixed):
    pool = ThreadedConnectionPool(1, 4, dsn)
    yield with_psycopg2.BoxOffice(pool, fixed).book
    pool.closeall()


@contextmanager
def sqlalchemy(driver, dsn, fixed):
    engine = create_engine(make_url(dsn).set(drivername=f"postgresql+{driver}"), pool_pre_ping=True)
    yield with_sqlalchemy.BoxOffice(engine, fixed).book
    engine.dispose()


@contextmanager
def fastapi_test_client(endpoint, dsn, fixed):
    def book(show, buyer):
        return client.post(f"/{endpoint}/shows/{show}/tickets", params={"buyer": buyer}).is_success

    with TestClient(with_fastapi.create_app(dsn, fixed)) as client:
        yield book


@asynccontextmanager
async def psycopg_async_pool(dsn, fixed):
    async with AsyncConnectionPool(dsn, open=False) as pool:
        yield with_psycopg.AsyncBoxOffice(pool, fixed).book


@asynccontextmanager
async def asyncpg_pool(dsn, fixed):
    async with asyncpg.create_pool(dsn) as pool:
        yield with_asyncpg.BoxOffice(pool, fixed).book


@asynccontextmanager
async def sqlalchemy_async(driver, dsn, fixed):
    url = make_url(dsn).set(drivername=f"postgresql+{driver}")
    engine = create_async_engine(url, pool_pre_ping=True)
    yield with_sqlalchemy.AsyncBoxOffice(engine, fixed).book
    await engine.dispose()


@asynccontextmanager
async def fastapi_asgi(endpoint, dsn, fixed):
    async def book(show, buyer):
        response = await client.post(f"/{endpoint}/shows/{show}/tickets", params={"buyer": buyer})
        return response.is_success

    app = with_fastapi.create_app(dsn, fixed)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")
    async with app.router.lifespan_context(app), client:
        yield book


SYNC = {
    "psycopg": psycopg_pool,
    "psycopg-checked": partial(psycopg_pool, check=ConnectionPool.check_connection),
    "psycopg2": psycopg2_pool,
    "sqlalchemy-psycopg": partial(sqlalchemy, "psycopg"),
    "sqlalchemy-psycopg2": partial(sqlalchemy, "psycopg2"),
    "fastapi-def": partial(fastapi_test_client, "sync"),
    "fastapi-async-def": partial(fastapi_test_client, "async"),
}
ASYNC = {
    "psycopg": psycopg_async_pool,
    "asyncpg": asyncpg_pool,
    "sqlalchemy-asyncpg": partial(sqlalchemy_async, "asyncpg"),
    "sqlalchemy-psycopg": partial(sqlalchemy_async, "psycopg"),
    "fastapi-def": partial(fastapi_asgi, "sync"),
    "fastapi-async-def": partial(fastapi_asgi, "async"),
}


@pytest.fixture(params=[False, True], ids=["racy", "fixed"])
def fixed(request):
    return request.param


@pytest.fixture
def verdict(fixed):
    """Expect a plain race from the racy form, and nothing from the fixed one."""

    @contextmanager
    def race_found():
        with pytest.raises(RaceFound, match="oversold") as found:
            yield
        assert found.type is RaceFound

    return nullcontext() if fixed else race_found()


@pytest.fixture
def explore(race, race_db):
    race_db.execute(SCHEMA)

    def check(run):
        assert race_db.execute("SELECT count(*) FROM tickets").fetchone() == (1,), "oversold"
        assert sorted(run.results) == [False, True]

    return lambda book: race.explore([lambda: book(1, "web"), lambda: book(1, "desk")], check=check)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("driver", SYNC)
def test_threads(driver, fixed, race_db, explore, verdict):
    with SYNC[driver](race_db.dsn, fixed) as book, verdict:
        assert explore(book).complete


@pytest.mark.parametrize("driver", ASYNC)
@pytest.mark.asyncio
async def test_coroutines_under_pytest_asyncio(driver, fixed, race_db, explore, verdict):
    async with ASYNC[driver](race_db.dsn, fixed) as book:
        with verdict:
            assert (await explore(book)).complete


@pytest.mark.parametrize("driver", ["asyncpg", "sqlalchemy-asyncpg"])
@pytest.mark.anyio
async def test_coroutines_under_anyio(driver, fixed, race_db, explore, verdict):
    async with ASYNC[driver](race_db.dsn, fixed) as book:
        with verdict:
            assert (await explore(book)).complete


@pytest.mark.parametrize("driver", ["asyncpg", "sqlalchemy-asyncpg"])
def test_coroutines_from_a_sync_test(driver, fixed, race, race_db, explore, verdict):
    stack = AsyncExitStack()
    book = race.run(stack.enter_async_context(ASYNC[driver](race_db.dsn, fixed)))
    try:
        with verdict:
            assert explore(book).complete
    finally:
        race.run(stack.aclose())
