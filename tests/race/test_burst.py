import threading

import psycopg
import pytest

from pytest_publishrace import RaceFound
from tests.race.conftest import Counter


def test_it_says_how_many_rounds_failed(race, counter):
    with pytest.raises(RaceFound, match=r"\d+ of 12 rounds failed") as found:
        race.burst([counter.racy] * 3, check=counter.check, rounds=12)
    assert found.value.report.failed_rounds >= 6
    assert counter.value == 0


def test_a_pass_is_never_called_complete(race, counter):
    runs = []
    report = race.burst({"x": counter.locked, "y": counter.locked}, check=runs.append, rounds=8)
    assert (report.schedules, len(runs), report.complete) == (8, 8, False)
    assert report.spread > 0


def test_results_come_in_the_actors_order(race, counter):
    def check(run):
        assert run.results == list(range(30))

    race.burst([lambda i=i: counter.atomic() or i for i in range(30)], check=check, rounds=4)


def test_the_most_actors_each_on_its_own_connection(race, race_db, counter):
    def work():
        with psycopg.connect(race_db.dsn) as conn:
            conn.execute("UPDATE counter SET n = n + 1")

    race.burst([work] * 256, check=counter.check, rounds=1)


def test_it_holds_implicit_commits(race, race_db, open_pool):
    counter = Counter(race_db, open_pool(autocommit=True))
    sql = "INSERT INTO counter SELECT 1 WHERE NOT EXISTS (SELECT FROM counter WHERE n = 1)"

    def check(run):
        assert race_db.execute("SELECT count(*) FROM counter").fetchone() == (2,)

    with pytest.raises(RaceFound) as found:
        race.burst([lambda: counter.run(sql)] * 2, check=check, rounds=10)
    assert found.value.report.failed_rounds >= 8


def test_actors_that_wait_for_each_other_are_not_held_for_ever(race, counter):
    mutex = threading.Lock()

    def work():
        with mutex:
            counter.racy()

    race.burst([work] * 6, check=counter.check, rounds=8)
