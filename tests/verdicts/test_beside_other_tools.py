from dataclasses import replace

import psycopg
import pytest
from freezegun import freeze_time

from pytest_publishrace.engine.api import Race
from pytest_publishrace.postgres.database import RaceDb
from tests.pgbouncer import pgbouncer
from tests.verdicts.conftest import finds_a_race


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_pooler_before_the_proxy_changes_no_verdict(race, race_db, counter, mode):
    def add(lock):
        with psycopg.connect(pooled, prepare_threshold=None) as conn:
            (n,) = conn.execute(f"SELECT n FROM counter {lock}").fetchone()
            conn.execute("UPDATE counter SET n = %s", [n + 1])

    with pgbouncer(race_db.dsn, mode) as pooled:
        assert (
            finds_a_race(race, [lambda: add("")] * 2, counter.check).schedule[:11] == "v1.2.a2b4a2"
        )
        report = race.explore([lambda: add("FOR UPDATE")] * 3, counter.check, budget=200)
        assert report.complete
        assert not report.notes


def test_frozen_time_stops_no_race(race, counter):
    with freeze_time("2020-01-01"):
        finds_a_race(race, [counter.racy] * 2, counter.check)
        assert race.explore([counter.locked] * 2, counter.check, faults=None).complete
        race.burst([counter.locked] * 2, counter.check, rounds=2)


def test_a_deadlock_of_a_role_whose_statements_ours_may_not_cancel(race_db):
    ours, theirs = (f"{role}_{race_db.address.dbname}" for role in ("ci", "web"))
    race_db.execute(f"""
        CREATE ROLE {ours} LOGIN PASSWORD 'ci-password';
        CREATE ROLE {theirs} LOGIN PASSWORD 'web-password';
        ALTER DATABASE {race_db.address.dbname} OWNER TO {ours};
        GRANT ALL ON SCHEMA public TO {ours}""")

    def touch(*ids):
        with psycopg.connect(db.dsn, user=theirs, password="web-password") as conn:
            for id in ids:
                conn.execute("UPDATE t SET id = id WHERE id = %s", [id])

    given = replace(race_db.address, user=ours, password="ci-password", ours=False)
    try:
        with RaceDb(given) as db, Race(db) as race:
            db.execute(
                f"CREATE TABLE t AS SELECT generate_series(1, 2) id; GRANT ALL ON t TO {theirs}"
            )
            assert "deadlock" in str(finds_a_race(race, [lambda: touch(1, 2), lambda: touch(2, 1)]))
    finally:
        race_db.execute(f"REASSIGN OWNED BY {ours} TO CURRENT_USER")
        race_db.execute(f"DROP OWNED BY {ours}, {theirs}; DROP ROLE {ours}, {theirs}")
