"""Heartbeats, pollers and work that goes on after the answer."""

import threading
from contextlib import contextmanager

import pytest

from pytest_publishrace import Inconclusive, RaceFound


@contextmanager
def every(seconds, work):
    stop = threading.Event()

    def repeat():
        while not stop.wait(seconds):
            work()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


BEATS = {
    "reads": "SELECT count(*) FROM beats",
    "writes": "UPDATE beats SET at = now()",
    "reads like an actor": "SELECT n FROM counter",
    "touches the actors' row": "UPDATE counter SET n = n",
}


@pytest.fixture(autouse=True)
def schema(race_db):
    race_db.execute("CREATE TABLE beats AS SELECT now() AS at")


@pytest.mark.parametrize("seconds", [0, 0.003, pytest.param(0.05, marks=pytest.mark.slow)])
@pytest.mark.parametrize("sql", BEATS.values(), ids=BEATS)
def test_a_poller_changes_no_verdict(race, counter, sql, seconds):
    with every(seconds, lambda: counter.run(sql)):
        with pytest.raises(RaceFound) as found:
            race.explore([counter.racy] * 2, check=counter.check)
        assert type(found.value) is RaceFound
        assert len(found.value.run.steps) == 6, found.value
        assert race.explore([counter.locked] * 2, check=counter.check).complete
        race.burst([counter.locked] * 3, check=counter.check, rounds=4)


def test_a_pollers_sql_does_not_pass_for_the_actors(race, counter):
    with every(0.003, counter.atomic):
        for method in (race.burst, race.explore):
            with pytest.raises(Inconclusive, match="No SQL"):
                method([lambda: threading.Event().wait(0.01)] * 2, check=lambda run: None)


def test_each_actors_heartbeat_changes_no_verdict(race, counter):
    def beating(work):
        with every(0.002, lambda: counter.run(BEATS["writes"])):
            work()

    with pytest.raises(RaceFound) as found:
        race.explore([lambda: beating(counter.racy)] * 2, check=counter.check, timeout=0.7)
    assert type(found.value) is RaceFound
    assert race.explore([lambda: beating(counter.locked)] * 3, counter.check, timeout=0.7).complete


@pytest.mark.parametrize("delay", [0, 0.04])
def test_work_after_the_answer_is_ordered_and_finished_before_the_check(race, counter, delay):
    def later(work):
        return lambda: threading.Timer(delay, work).start()

    with pytest.raises(RaceFound) as found:
        race.explore([later(counter.racy)] * 2, check=counter.check)
    assert type(found.value) is RaceFound
    assert race.explore([later(counter.locked)] * 2, check=counter.check).complete
    assert race.burst([later(counter.locked)] * 2, check=counter.check, rounds=3).schedules == 3
    assert counter.value == 0


def test_a_job_left_for_a_polling_worker_is_done_before_the_check(race, race_db, counter):
    race_db.execute("CREATE TABLE jobs ()")

    def take_jobs():
        with counter.pool.connection() as conn:
            jobs = conn.execute("DELETE FROM jobs").rowcount
        for _ in range(jobs):
            counter.atomic()

    actors = [lambda: counter.run("INSERT INTO jobs DEFAULT VALUES")] * 2
    with every(0.02, take_jobs):
        assert race.explore(actors, check=counter.check).complete
        race.burst(actors, check=counter.check, rounds=4)


def test_a_thread_started_before_the_commit_can_overtake_it(race, counter):
    seen = []

    def look():
        with counter.pool.connection() as conn:
            seen.append(conn.execute("SELECT n > 0 FROM counter").fetchone()[0])

    def add_and_hand_over():
        with counter.pool.connection() as conn:
            conn.execute("UPDATE counter SET n = n + 1")
            threading.Thread(target=look).start()

    def check(run):
        assert all(seen)

    with pytest.raises(RaceFound):
        race.explore([add_and_hand_over] * 2, check=check, reset=seen.clear)


def test_a_thread_that_never_rests_changes_no_verdict(race, counter):
    with every(0, lambda: sum(range(10_000))):
        with pytest.raises(RaceFound):
            race.explore([counter.racy] * 2, check=counter.check)
        assert race.explore([counter.atomic] * 2, check=counter.check).complete
