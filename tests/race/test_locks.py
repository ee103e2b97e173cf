"""Statements that wait inside Postgres."""

import itertools

import asyncpg
import psycopg
import psycopg2
import pytest

from pytest_publishrace import RaceFound

WAITS = {
    "row": "UPDATE t SET n = n + 1",
    "table": "LOCK TABLE t",
    "unique index": "INSERT INTO t VALUES (2, 0) ON CONFLICT DO NOTHING",
    "advisory": "SELECT pg_advisory_xact_lock(7)",
}


@pytest.fixture(autouse=True)
def schema(race_db):
    race_db.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")


@pytest.mark.parametrize("actors", [2, 3])
@pytest.mark.parametrize("sql", WAITS.values(), ids=WAITS)
def test_a_waiter_lets_the_holder_go_on(race, counter, sql, actors):
    most_waiters = []

    def work():
        with counter.pool.connection() as conn:
            conn.execute(sql)
            conn.execute("UPDATE counter SET n = n + 1")

    def check(run):
        counter.check(run)
        most_waiters.append(len({step.actor for step in run.steps if step.waits_for}))

    assert race.explore([work] * actors, check=check).complete
    assert max(most_waiters) == actors - 1


def test_rolling_back_to_a_savepoint_wakes_the_waiter(race, counter):
    woke_before_commit = []

    def undo():
        with counter.pool.connection() as conn:
            conn.execute("SELECT n FROM t")
            with conn.transaction(force_rollback=True):
                conn.execute("UPDATE counter SET n = 100")
            conn.execute("UPDATE t SET n = 1")

    def check(run):
        assert counter.value == 1
        kinds = [step.sql or step.kind for step in run.steps]
        woke_before_commit.append("resume" in kinds[: kinds.index("UPDATE t SET n = 1")])

    assert race.explore([undo, counter.atomic], check=check).complete
    assert any(woke_before_commit)


@pytest.mark.parametrize(
    ("level", "safe"),
    [("READ COMMITTED", False), ("REPEATABLE READ", False), ("SERIALIZABLE", True)],
)
def test_write_skew_at_each_isolation_level(race, race_db, open_pool, level, safe):
    pool = open_pool(autocommit=True)

    def join(id):
        with pool.connection() as conn:
            try:
                conn.execute(f"BEGIN ISOLATION LEVEL {level}")
                if conn.execute("SELECT count(*) FROM t").fetchone() == (1,):
                    conn.execute("INSERT INTO t VALUES (%s, 0)", [id])
                conn.execute("COMMIT")
            except psycopg.errors.SerializationFailure:
                conn.rollback()

    def check(run):
        assert race_db.execute("SELECT count(*) FROM t").fetchone() == (2,)

    actors = [lambda: join(2), lambda: join(3)]
    if safe:
        assert race.explore(actors, check=check).complete
    else:
        with pytest.raises(RaceFound):
            race.explore(actors, check=check)


def test_a_wait_for_a_safe_snapshot_is_seen(race, open_pool):
    pool, waits = open_pool(autocommit=True), []

    def run(mode, sql):
        with pool.connection() as conn:
            for statement in (f"BEGIN ISOLATION LEVEL SERIALIZABLE {mode}", sql, "COMMIT"):
                conn.execute(statement)

    actors = [lambda: run("", "UPDATE t SET n = 1"), lambda: run("READ ONLY DEFERRABLE", "TABLE t")]
    report = race.explore(actors, check=lambda run: waits.extend(s.waits_for for s in run.steps))
    assert report.complete
    assert "A" in waits


@pytest.mark.parametrize("driver", [psycopg, psycopg2], ids=["extended", "simple"])
def test_an_implicit_commit_is_held_open(race, race_db, driver):
    def claim():
        conn = driver.connect(race_db.dsn)
        conn.autocommit = True
        sql = "INSERT INTO counter SELECT %s WHERE NOT EXISTS (SELECT FROM counter)"
        conn.cursor().execute(sql, [1])
        conn.close()

    def check(run):
        assert race_db.execute("SELECT count(*) FROM counter").fetchone() == (1,)

    race_db.execute("CREATE TABLE counter (n int)")
    with pytest.raises(RaceFound) as found:
        race.explore([claim] * 2, check=check)
    assert [step.kind for step in found.value.run.steps] == ["sql", "sql", "commit", "commit"]


def test_a_deadlock_has_the_same_victim_and_needs_no_timer(race, race_db, open_pool):
    race_db.execute("INSERT INTO t VALUES (2, 0)")
    race_db.execute(f"ALTER DATABASE {race_db.address.dbname} SET deadlock_timeout = '1h'")
    pool = open_pool()

    def touch(*ids):
        with pool.connection() as conn:
            for id in ids:
                conn.execute("UPDATE t SET n = n + 1 WHERE id = %s", [id])

    actors = {"up": lambda: touch(1, 2), "down": lambda: touch(2, 1)}
    with pytest.raises(RaceFound, match="DeadlockDetected") as found:
        race.explore(actors, check=lambda run: None)
    for _ in range(10):
        with pytest.raises(RaceFound) as again:
            race.replay(found.value.schedule, actors, check=lambda run: None)
        assert list(again.value.run.errors) == list(found.value.run.errors)


def test_a_slow_statement_is_not_a_wait(race, counter):
    def slow():
        counter.run("SELECT pg_sleep(0.03)")
        counter.atomic()

    def check(run):
        counter.check(run)
        assert not any(step.waits_for for step in run.steps if "pg_sleep" in step.sql)

    assert race.explore([slow] * 2, check=check).complete


def test_a_lock_timeout_ends_a_wait_that_nobody_else_can(race, race_db, open_pool):
    pool = open_pool(options="-c lock_timeout=100")

    with race_db.connect() as outsider:
        outsider.execute("SELECT pg_advisory_lock(1)")

        def try_lock():
            with pool.connection() as conn, pytest.raises(psycopg.errors.LockNotAvailable):
                conn.execute("SELECT pg_advisory_lock(1)")

        def read():
            with pool.connection() as conn:
                conn.execute("TABLE t")

        run = []
        race.explore([try_lock, read], check=run.append, budget=200)
    assert all(any(step.waits_for for step in each.steps) for each in run)


def test_when_nobody_can_move_it_says_who_waits_for_what(race, open_pool):
    pool = open_pool(autocommit=True)

    def lock_and_forget():
        with pool.connection() as conn:
            conn.execute("SELECT pg_advisory_lock(1)")

    with pytest.raises(RaceFound, match="B waits for a lock held by a connection that A used"):
        race.explore([lock_and_forget] * 2, check=lambda run: None, timeout=0.2)


def test_locks_and_transactions_left_open_do_not_reach_the_next_run(race, race_db, counter):
    with psycopg.connect(race_db.dsn) as one, psycopg.connect(race_db.dsn) as two:

        def leak(conn, key):
            taken = conn.execute("SELECT count(*) FROM pg_locks WHERE objid = %s", [key])
            conn.execute("SELECT pg_advisory_lock(%s)", [key])
            conn.execute("INSERT INTO t VALUES (%s, 0)", [key])
            return taken.fetchone()

        def check(run):
            assert run.results == [(0,), (0,)]
            assert race_db.execute("SELECT count(*) FROM t").fetchone() == (1,)

        actors = [lambda: leak(one, 77001), lambda: leak(two, 77002)]
        assert race.explore(actors, check=check).complete
        race.burst(actors, check=check, rounds=4)


def test_others_meet_the_locks_that_a_disconnect_frees(race, race_db, open_pool):
    pool = open_pool()

    def give_up():
        conn = psycopg.connect(race_db.dsn)
        conn.execute("UPDATE t SET n = 1")
        conn.close()

    def take():
        with pool.connection() as conn:
            return conn.execute("SELECT FROM t FOR UPDATE SKIP LOCKED").rowcount

    seen = set()
    assert race.explore([give_up, take], check=lambda run: seen.add(run.results[1])).complete
    assert seen == {0, 1}


def test_get_or_create_is_cleared_for_three(race, race_db, open_pool):
    pool = open_pool()

    def get_or_create():
        with pool.connection() as conn:
            if not conn.execute("SELECT FROM t WHERE id = 2").rowcount:
                try:
                    with conn.transaction():
                        conn.execute("INSERT INTO t VALUES (2, 0)")
                except psycopg.errors.UniqueViolation:
                    assert conn.execute("SELECT FROM t WHERE id = 2").rowcount

    assert race.explore([get_or_create] * 3, check=lambda run: None).complete


def test_a_tenant_set_on_a_shared_connection_leaks(race, race_db):
    with psycopg.connect(race_db.dsn, autocommit=True) as conn:

        def visit(tenant):
            conn.execute(f"SET app.tenant = '{tenant}'")
            return conn.execute("SELECT current_setting('app.tenant')").fetchone()[0]

        def check(run):
            assert run.results == ["a", "b"]

        with pytest.raises(RaceFound):
            race.explore([lambda: visit("a"), lambda: visit("b")], check=check)


def test_a_wait_while_preparing_is_the_statements_wait(race, race_db, open_pool):
    pool, turns = open_pool(autocommit=True), itertools.count()

    def lock():
        with pool.connection() as conn, conn.transaction():
            conn.execute("LOCK TABLE t")

    async def insert():
        conn = await asyncpg.connect(race_db.dsn, statement_cache_size=0)
        if next(turns) % 2:
            await conn.execute("INSERT INTO t VALUES (2, 0)")
        else:
            await conn.fetch("INSERT INTO t VALUES (2, 0)")
        await conn.close()

    report = race.explore([lock, insert], check=lambda run: None)
    assert report.complete
    assert not report.notes
