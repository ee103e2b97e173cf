"""What the application sees while a snapshot is open, and after many restores."""

import psycopg
import pytest

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.snapshot import Snapshot
from tests.snapshot.dump import as_superuser, dump

QUEUE = """
    CREATE TABLE jobs (id serial PRIMARY KEY, state text, note text);
    CREATE TABLE claims (job int REFERENCES jobs);
    INSERT INTO jobs (note) SELECT repeat('x', n * 37 % 90) FROM generate_series(1, {}) n"""
CLAIM = """
    UPDATE jobs SET state = 'taken' WHERE id = (
        SELECT id FROM jobs WHERE state IS NULL LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id"""


def column(conn, query):
    return [row[0] for row in conn.execute(query)]


def plan(conn):
    return column(conn, "EXPLAIN (COSTS off) SELECT * FROM jobs WHERE id = 1")


@pytest.mark.parametrize("rows", [3, 40, 200])
@pytest.mark.parametrize("analyze", ["SELECT", "ANALYZE jobs"])
@as_superuser
def test_order_and_plans_stay_the_same(app, connect, take, rows, analyze):
    app.execute(f"{QUEUE.format(rows)}; {analyze}")
    other, first_plan, snapshot = connect(), plan(app), take()
    for _ in range(150):
        assert column(app, "TABLE jobs") == list(range(1, rows + 1))
        assert plan(app) == first_plan
        assert column(app, CLAIM) + column(other, CLAIM) == [1, 2]
        app.execute("INSERT INTO claims VALUES (1)")
        if rows == 3:
            assert column(app, "TABLE jobs") == [3, 1, 2]
        snapshot.restore()


def test_an_owner_keeps_the_order_too(app, take):
    app.execute(QUEUE.format(30))
    snapshot = take()
    for _ in range(40):
        assert column(app, CLAIM) == [1]
        snapshot.restore()
        assert column(app, "TABLE jobs") == list(range(1, 31))


@as_superuser
def test_a_large_table_and_its_log_stop_growing(app, take):
    app.execute(QUEUE.format(2000))
    before, snapshot = dump(app, ordered=False), take()
    size = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE oid >= 16384"
    estimate = "SELECT reltuples FROM pg_class WHERE relname = 'jobs'"
    sizes, first_estimate = [], column(app, estimate)
    for _ in range(2):
        for _ in range(200):
            app.execute("UPDATE jobs SET state = 'done' WHERE id <= 50")
            snapshot.restore()
        sizes += column(app, size)
    assert sizes[1] < sizes[0] * 11 / 10
    assert dump(app, ordered=False) == before
    assert column(app, estimate) == first_estimate


@as_superuser
def test_a_routine_restore_is_one_round_trip(app, take, strategy, monkeypatch):
    app.execute(QUEUE.format(3))
    snapshot = take()
    app.execute(CLAIM)
    snapshot.restore()
    app.execute(CLAIM)
    trips = []
    monkeypatch.setattr(
        psycopg.Connection, "wait", spying(psycopg.Connection.wait, trips), raising=True
    )
    snapshot.restore()
    assert len(trips) == 1


def spying(function, calls):
    return lambda *args: calls.append(args) or function(*args)


@as_superuser
def test_no_serialization_failure_or_lock_wait_is_added(app, connect, take, strategy):
    app.execute("CREATE TABLE a AS SELECT 1 n; CREATE TABLE b AS SELECT 1 n")
    other = connect()
    take()
    for conn in app, other:
        conn.execute("SET lock_timeout = '1s'; BEGIN ISOLATION LEVEL SERIALIZABLE")
    for n in 2, 3:
        for conn, table in (app, "a"), (other, "b"):
            cursor = conn.execute(f"UPDATE {table} SET n = n + 1 RETURNING n")
            assert (cursor.rowcount, cursor.fetchall()) == (1, [(n,)])
    assert [conn.execute("COMMIT").statusmessage for conn in (app, other)] == ["COMMIT"] * 2


def test_the_connection_is_given_back_as_it_was(app, connect, strategy):
    app.execute(QUEUE.format(3))
    conn = connect(options="-c TimeZone=Asia/Tokyo -c default_transaction_read_only=on")
    settings = "SELECT name, setting FROM pg_settings WHERE name !~ '^plpgsql'"
    before, snapshot = conn.execute(settings).fetchall(), Snapshot(conn)
    for _ in range(3):
        assert column(app, "DELETE FROM jobs WHERE id = 1 RETURNING id") == [1]
        snapshot.restore()
    snapshot.close()
    snapshot.close()
    assert conn.execute(settings).fetchall() == before
    assert not column(conn, "SELECT name FROM pg_prepared_statements")
    with pytest.raises(PublishraceError, match="closed"):
        snapshot.restore()


def test_a_lock_that_is_never_released_is_an_error(app, take, strategy, impatient):
    app.execute(QUEUE.format(3))
    snapshot = take()
    for _ in range(2):
        assert column(app, "UPDATE jobs SET id = -id WHERE id = 1 RETURNING id") == [-1]
        app.execute("BEGIN; SELECT FROM jobs FOR UPDATE")
        with pytest.raises(PublishraceError, match=f"{app.info.backend_pid} holds .*jobs"):
            snapshot.restore()
        app.execute("ROLLBACK")
        snapshot.restore()


@pytest.mark.parametrize("role", ["owner"])
def test_a_missing_privilege_is_named(app, admin, take):
    app.execute("CREATE MATERIALIZED VIEW v AS SELECT random()")
    snapshot = take()
    app.execute("REFRESH MATERIALIZED VIEW v")
    with pytest.raises(PublishraceError, match=r"public\.v was refreshed, and only a superuser"):
        snapshot.restore()
    admin.execute("CREATE TABLE theirs AS SELECT 1")
    with pytest.raises(PublishraceError, match=r"theirs.*must own it or be a superuser"):
        take()


@as_superuser
def test_changes(app, take, strategy):
    app.execute("""
        CREATE TABLE shops (id serial PRIMARY KEY,
            twice int GENERATED ALWAYS AS (2) STORED, n text);
        INSERT INTO shops (n) VALUES (E'a "b", \\\\c'), (''), (NULL), ('same');
        CREATE SCHEMA s; CREATE TABLE s.sales (shop int REFERENCES shops) PARTITION BY LIST (shop);
        CREATE TABLE rest PARTITION OF s.sales DEFAULT""")
    snapshot = take()
    app.execute("UPDATE shops SET n = 'same'; INSERT INTO s.sales VALUES (1); CREATE TABLE new ()")
    changes = snapshot.changes()
    assert sorted(changes) == ["new", "s.sales", "shops"]
    shops, sales = changes["shops"], changes["s.sales"]
    assert [row["n"] for row in shops.removed] == ['a "b", \\c', "", None]
    assert shops.added == [{"id": str(n), "n": "same"} for n in (1, 2, 3)]
    assert (shops.key, shops.generated) == (["id"], ["id"])
    assert (sales.added, sales.references) == ([{"shop": "1"}], {"shop": ["shops", "id"]})
