"""Actors that wait, dawdle or share things outside the database."""

import asyncio
import itertools
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg_pool import AsyncConnectionPool

from pytest_publishrace import RaceFound
from tests.race.conftest import Counter


def finds_a_race(race, actors, check, **options):
    with pytest.raises(RaceFound) as found:
        race.explore(actors, check=check, **options)
    assert type(found.value) is RaceFound, found.value
    return found.value


@pytest.mark.parametrize("actors", [2, 3])
def test_a_mutex_is_a_fix(race, counter, actors):
    mutex = threading.Lock()

    def work():
        with mutex:
            counter.racy()
        counter.run("TABLE counter")

    assert race.explore([work] * actors, check=counter.check, budget=60).switches >= 1


def test_a_mutex_around_half_of_it_is_not(race, counter):
    mutex = threading.Lock()

    def work():
        with mutex, counter.pool.connection() as conn:
            (n,) = conn.execute("TABLE counter").fetchone()
        with mutex:
            counter.run(f"UPDATE counter SET n = {n + 1}")

    finds_a_race(race, [work] * 2, counter.check)


@pytest.mark.parametrize("size", [1, 2])
def test_a_pool_smaller_than_the_cast(race, race_db, open_pool, size):
    counter = Counter(race_db, open_pool(size))
    assert race.explore([counter.locked] * 3, check=counter.check).complete
    if size == 1:
        assert race.explore([counter.racy] * 3, check=counter.check).complete
    else:
        finds_a_race(race, [counter.racy] * 3, counter.check)


def test_a_small_pool_on_an_event_loop(race, race_db, counter):
    pool = AsyncConnectionPool(race_db.dsn, min_size=2, open=False)
    race.run(pool.open(wait=True))

    async def add(lock):
        async with pool.connection() as conn:
            (n,) = await (await conn.execute(f"SELECT n FROM counter {lock}")).fetchone()
            await conn.execute("UPDATE counter SET n = %s", [n + 1])

    assert race.explore([lambda: add("FOR UPDATE")] * 3, check=counter.check).complete
    finds_a_race(race, [lambda: add("")] * 3, counter.check)
    race.run(pool.close())


def test_one_connection_for_everyone(race, race_db, counter):
    with psycopg.connect(race_db.dsn, autocommit=True) as conn:

        def add():
            (n,) = conn.execute("TABLE counter").fetchone()
            conn.execute("UPDATE counter SET n = %s", [n + 1])

        finds_a_race(race, [add] * 2, counter.check)


def compute():
    until = time.thread_time() + 0.05
    while time.thread_time() < until:
        pass


DAWDLES = {
    "sleep": lambda: time.sleep(0.05),
    "timed wait": lambda: threading.Event().wait(0.05),
    "event loop": lambda: asyncio.run(asyncio.sleep(0.05)),
    "compute": compute,
}


@pytest.mark.parametrize("dawdle", DAWDLES.values(), ids=DAWDLES)
def test_a_slow_actor_changes_no_order(race, counter, dawdle):
    def orders(pause):
        seen = set()

        def work():
            counter.run("TABLE counter")
            pause()
            counter.atomic()

        def note(run):
            seen.add("".join(step.actor for step in run.steps))

        assert race.explore([work, counter.atomic], check=note).complete
        return seen

    assert orders(dawdle) >= orders(lambda: None)


def test_a_wait_with_a_timeout_is_not_taken_for_slowness(race, counter):
    jobs = queue.Queue()

    def consume():
        jobs.get(timeout=2)
        counter.atomic()

    def produce():
        counter.atomic()
        jobs.put(1)

    assert race.explore([consume, produce], check=counter.check).complete


def test_an_actor_that_polls_the_database_lets_the_other_go(race, counter):
    def wait_for_one():
        with counter.pool.connection() as conn:
            while conn.execute("TABLE counter").fetchone() == (0,):
                pass
        counter.atomic()

    assert race.explore([wait_for_one, counter.atomic], check=counter.check).complete


def test_an_actor_that_polls_memory_lets_the_other_go(race, counter):
    done = []

    def follow():
        while not done:
            time.sleep(0.005)
        counter.atomic()

    def lead():
        counter.atomic()
        done.append(True)

    assert race.explore([follow, lead], check=counter.check, reset=done.clear).complete


def test_a_race_in_memory_is_found_though_the_statements_commute(race, counter):
    cache = {}

    def fill():
        if "value" not in cache:
            counter.run("TABLE counter")
            cache["value"] = cache.get("value", 0) + 1

    def check(run):
        assert cache["value"] == 1

    finds_a_race(race, [fill] * 2, check, reset=cache.clear)


def test_a_cache_filled_with_a_stale_read_is_found(race, race_db, open_pool):
    counter, cache = Counter(race_db, open_pool(autocommit=True)), {}

    def read():
        with counter.pool.connection() as conn:
            (cache["n"],) = conn.execute("TABLE counter").fetchone()

    def write():
        counter.atomic()
        cache.clear()

    def check(run):
        assert cache.get("n", 1) == 1

    found = finds_a_race(race, [read, write], check, reset=cache.clear)
    with pytest.raises(RaceFound):
        race.replay(found.schedule, [read, write], check=check, reset=cache.clear)


def test_one_callable_that_plays_two_parts(race, counter):
    parts, seen = [], set()

    def play():
        counter.run(f"UPDATE counter SET n = {next(parts[-1])}")

    report = race.explore(
        [play] * 3,
        check=lambda run: seen.add(counter.value),
        reset=lambda: parts.append(itertools.count(1)),
    )
    assert report.complete
    assert seen == {1, 2, 3}


def test_work_handed_to_another_thread_is_the_actors_own(race, counter):
    with ThreadPoolExecutor(4) as workers:
        finds_a_race(race, [lambda: workers.submit(counter.racy).result()] * 2, counter.check)
        actors = [lambda: workers.submit(counter.locked).result()] * 3
        assert race.explore(actors, check=counter.check).complete


def test_an_actor_that_races_with_itself(race, counter):
    def check(run):
        assert counter.value == 2

    with ThreadPoolExecutor(2) as workers:

        def both():
            for done in [workers.submit(counter.racy, lambda: None) for _ in range(2)]:
                done.result()

        with pytest.raises(RaceFound, match="assert 1 == 2"):
            race.explore([both, lambda: counter.run("TABLE counter")], check=check)


def test_an_application_that_never_lets_actors_overlap_is_pointed_out(race, counter):
    with ThreadPoolExecutor(1) as worker:
        actors = [lambda: worker.submit(counter.racy).result()] * 2
        assert "never let" in race.explore(actors, check=counter.check).summary
    assert "never let" not in race.explore([counter.atomic] * 2, check=counter.check).summary
