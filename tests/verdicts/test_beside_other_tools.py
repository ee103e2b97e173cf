import psycopg
import pytest
from freezegun import freeze_time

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
