"""Real drivers get what a direct connection gives them, also inside races and after faults."""

import asyncio
import io
from contextlib import closing, suppress

import asyncpg
import psycopg
import psycopg2
import pytest

from pytest_publishrace import RaceFound

INSERT = "INSERT INTO t VALUES (%s)"
MANY = "".join(f"{n}\t{'x' * 3000}\n" for n in range(1000))


def with_psycopg(work):
    def scenario(dsn):
        with psycopg.connect(dsn, autocommit=True) as connection:
            return work(connection)

    return scenario


def with_psycopg2(work):
    def scenario(dsn):
        with closing(psycopg2.connect(dsn)) as connection:
            connection.autocommit = True
            return work(connection.cursor())

    return scenario


def with_asyncpg(work):
    async def scenario(dsn):
        connection = await asyncpg.connect(dsn)
        try:
            return await work(connection)
        finally:
            await connection.close()

    return lambda dsn: asyncio.run(scenario(dsn))


@with_psycopg
def psycopg_batches(connection):
    with pytest.raises(psycopg.errors.UniqueViolation):
        connection.cursor().executemany(INSERT, [[1], [1], [2]])
    with connection.pipeline():
        connection.execute(INSERT, [3], prepare=True)
        return connection.execute("SELECT n FROM t").fetchall()


@with_psycopg
def psycopg_cursor(connection):
    with connection.transaction(), connection.cursor("c") as cursor:
        return cursor.execute("SELECT generate_series(1, %s::int)", [3]).fetchmany(2)


@with_psycopg
def psycopg_copy(connection):
    with suppress(ZeroDivisionError), connection.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write_row([1, 1 / 0])
    with connection.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write(MANY)
    with connection.cursor().copy("COPY (TABLE t ORDER BY n) TO STDOUT") as copy:
        return b"".join(copy).decode() == MANY


@with_psycopg2
def psycopg2_copy(cursor):
    with pytest.raises(psycopg2.DataError):
        cursor.copy_from(io.StringIO("x\tx\n" + MANY), "t")
    cursor.copy_from(io.StringIO("1\tone\n"), "t")
    cursor.copy_to(copied := io.StringIO(), "t")
    return copied.getvalue()


@with_psycopg2
def psycopg2_commits(cursor):
    with pytest.raises(psycopg2.IntegrityError):
        cursor.execute("INSERT INTO late VALUES (1), (1)")
    cursor.execute("CALL twice()")
    return cursor.connection.notices


@with_asyncpg
async def asyncpg_batches(connection):
    with pytest.raises(asyncpg.UniqueViolationError):
        await connection.executemany("INSERT INTO t VALUES ($1)", [[1], [1], [2]])
    async with connection.transaction():
        await connection.fetchval("INSERT INTO t VALUES (4), (5) RETURNING n")
        return [n async for [n] in connection.cursor("SELECT n FROM t", prefetch=1)]


@with_asyncpg
async def asyncpg_copy(connection):
    with pytest.raises(asyncpg.UniqueViolationError):
        await connection.copy_records_to_table("t", records=[(1, ""), (1, "")])
    return await connection.copy_records_to_table("t", records=[(2, "")])


@pytest.mark.parametrize(
    ("scenario", "result", "rows"),
    [
        (psycopg_batches, [(3,)], [3]),
        (psycopg_cursor, [(1,), (2,)], []),
        (psycopg_copy, True, list(range(1000))),
        (psycopg2_copy, "1\tone\n", [1]),
        (psycopg2_commits, [*["NOTICE:  committing 1\n"] * 2, "NOTICE:  first\n"], [1, 2]),
        (asyncpg_batches, [4, 5], [4, 5]),
        (asyncpg_copy, "COPY 1", [2]),
    ],
    ids=["batches", "cursor", "copy", "2-copy", "2-commits", "async-batches", "async-copy"],
)
def test_driver_cannot_tell(scenario, result, rows, bench):
    assert bench.same_everywhere(scenario) == (result, rows)


ADD = "INSERT INTO t SELECT count(*) + {} FROM t HAVING count(*) = 0"


@pytest.mark.parametrize(
    "text",
    [
        ADD,
        f"/* why; */ {ADD};",
        f"SET LOCAL work_mem = '8MB'; {ADD}; SELECT 2",
        f"BEGIN; {ADD}; COMMIT;",
        f"DO $$ BEGIN {ADD}; END $$",
        f"{ADD} AND E'\\'' <> '/*'",
        f"SELECT '{'x' * 9000}'; {ADD}",
    ],
    ids=range(7),
)
def test_commit_of_a_simple_query_is_a_step(text, bench):
    def check(run):
        assert len(bench.rows()) == 1

    actors = [with_psycopg2(lambda cursor, n=n: cursor.execute(text.format(n))) for n in (1, 2)]
    with pytest.raises(RaceFound, match="1 forced switch"):
        bench.race.explore([lambda actor=actor: actor(bench.db.dsn) for actor in actors], check)


def test_error_early_in_a_large_copy_comes_at_the_same_step_every_time(bench):
    @with_asyncpg
    async def scenario(connection):
        with suppress(asyncpg.DataError):
            await connection.copy_to_table("t", source=io.BytesIO(f"x\tx\n{MANY * 3}".encode()))

    def check(run):
        [step] = [step for step in run.steps if step.sql == "COPY data"]
        assert step.outcome.startswith("error 22P02")

    assert bench.race.explore([lambda: scenario(bench.db.dsn), bench.look], check).complete
