"""An insert-only log is legal under a publication, where it may be neither updated nor deleted."""

from datetime import timedelta

import psycopg
import pytest

from pytest_publishrace.postgres.clock import advance
from tests.snapshot.dump import dump

LOG = "CREATE TABLE log (n int, at timestamptz)"
KEYED = "CREATE TABLE log (n serial PRIMARY KEY, at timestamptz)"
PARTED = f"{LOG} PARTITION BY LIST (n); CREATE TABLE rest PARTITION OF log DEFAULT"
CASES = {
    "all tables": (LOG, "ALL TABLES"),
    "no identity": (f"{KEYED}; ALTER TABLE log REPLICA IDENTITY NOTHING", "TABLE log"),
    "some actions": (LOG, "TABLE log WITH (publish = 'update, delete')"),
    "partitions": (PARTED, "TABLE log"),
    "through the root": (PARTED, "TABLE log WITH (publish_via_partition_root)"),
    "row filter": (KEYED, "TABLE log WHERE (at IS NOT NULL)"),
    "column list": (KEYED, "TABLE log (at)"),
}
SETTINGS = "SELECT p::text, relreplident FROM pg_publication p, pg_class WHERE relname = 'log'"


@pytest.fixture(params=CASES)
def published(request, admin, app):
    schema, what = CASES[request.param]
    if request.param in ("row filter", "column list") and admin.info.server_version < 150000:
        pytest.skip("came with Postgres 15")
    app.execute(f"{schema}; INSERT INTO log VALUES (1, '2030-01-01 12:00Z')")
    # The table's owner cannot alter an administrator's publication.
    (app if request.param == "column list" else admin).execute(f'CREATE PUBLICATION "C" FOR {what}')
    settings = admin.execute(SETTINGS).fetchall()
    yield
    assert admin.execute(SETTINGS).fetchall() == settings
    with pytest.raises(psycopg.DatabaseError, match="cannot delete from table"):
        app.execute("DELETE FROM log")


def test_restore_and_advance(published, admin, app, connect, take):
    before = dump(admin)
    snapshot = take()
    for _ in range(3):
        app.execute("INSERT INTO log VALUES (2, now())")
        advance(connect(), timedelta(hours=1))
        assert app.execute("SELECT n FROM log WHERE at = '2030-01-01 11:00Z'").fetchall() == [(1,)]
        snapshot.restore()
    snapshot.close()
    assert dump(admin) == before


def test_a_large_table_in_a_race(race, race_db):
    race_db.execute("""CREATE TABLE log AS SELECT generate_series(1, 500) n;
        CREATE PUBLICATION everything FOR ALL TABLES""")

    def log():
        with psycopg.connect(race_db.dsn) as conn:
            conn.execute("INSERT INTO log VALUES (0)")

    def check(run):
        assert race_db.execute("SELECT count(*) FROM log").fetchone() == (502,)

    assert race.explore([log, log], check).complete
