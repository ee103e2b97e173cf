"""Pauses, loops, timers, workers and builds: work that is on its way is waited for and ordered."""

import asyncio
import queue
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest
import redis

from pytest_publishrace import RaceFound
from tests.race.test_background import every
from tests.servers.helpers import short_folder, wait_until
from tests.verdicts.conftest import anything, finds_a_race


def buyer(dsn, items=1, select="SELECT n FROM counter"):
    async def buy():
        async with await psycopg.AsyncConnection.connect(dsn, autocommit=True) as conn:
            await conn.execute("SELECT FROM pg_am")
            for _ in range(items):
                await asyncio.sleep(0.01)
                async with conn.transaction():
                    n, *_ = await (await conn.execute(select)).fetchone()
                    await conn.execute("UPDATE counter SET n = %s", [n + 1])

    return buy


@pytest.mark.parametrize(("actors", "items"), [(3, 1), (2, 4)])
def test_a_pause_does_not_make_an_actors_work_background(race, race_db, counter, actors, items):
    finds_a_race(
        race, [buyer(race_db.dsn, items)] * actors, lambda _: counter.value == actors * items
    )


@pytest.mark.parametrize("pollers", ["WHERE n < 0", "WHERE n >= 0"], ids=["same start", "same"])
def test_an_actor_is_not_the_poller_that_reads_alike(race, race_db, counter, pollers):
    select = f"SELECT n, {', '.join(f'n AS an_orm_column_{c * 9}' for c in 'abcdefghijklmnopqrst')}"
    with every(0.02, lambda: counter.run(f"{select} FROM counter {pollers}")):
        actors = [buyer(race_db.dsn, select=f"{select} FROM counter WHERE n >= 0")] * 2
        finds_a_race(race, actors, counter.check)


@pytest.mark.parametrize(("reads", "pause"), [(210, 0), (8, 0.1)], ids=["long", "slow"])
def test_a_loop_that_ends_by_itself_is_no_poll(race, counter, reads, pause):
    """The slow one outlasts `timeout`, so it is first taken for a poll."""
    runs = []

    def read_and_add():
        with counter.pool.connection() as conn:
            for _ in range(reads):
                conn.execute("SELECT count(*) FROM counter")
                time.sleep(pause if len(runs) == 1 else 0)
        counter.racy()

    actors = [read_and_add, counter.racy]
    finds_a_race(race, actors, counter.check, reset=lambda: runs.append(1), timeout=0.3)


def test_a_waiter_that_gives_up_and_goes_on_is_found(race, counter):
    def try_then_barge_in():
        with counter.pool.connection() as conn:
            for _ in range(30):
                if conn.execute("SELECT pg_try_advisory_xact_lock(1)").fetchone()[0]:
                    break
            counter.racy()

    finds_a_race(race, [try_then_barge_in] * 2, counter.check)


def test_polls_and_background_work_can_be_named(race, counter):
    def wait_for_one():
        with counter.pool.connection() as conn:
            while conn.execute("TABLE counter").fetchone() == (0,):
                pass

    lengths = []
    with every(0.01, lambda: counter.run("SELECT max(n) FROM counter")):
        report = race.explore(
            [wait_for_one, counter.atomic],
            lambda run: lengths.append(len(run.steps)),
            polls="table  counter",
            background=["max(n)"],
        )
    assert report.complete
    assert max(lengths) < 12


@pytest.mark.parametrize("sleeper", ["timer", "sleep", "event loop"])
def test_a_callback_on_a_timer_can_overtake_the_request(race, race_db, counter, sleeper):
    def call_back():
        counter.run("UPDATE counter SET n = 2")

    async def on_a_loop():
        await asyncio.sleep(0.02)
        call_back()

    later = {
        "timer": lambda: threading.Timer(0.02, call_back),
        "sleep": lambda: threading.Thread(target=lambda: time.sleep(0.02) or call_back()),
        "event loop": lambda: threading.Thread(target=lambda: asyncio.run(on_a_loop())),
    }[sleeper]

    def submit(guard):
        counter.run("TABLE counter")
        later().start()
        counter.run(f"UPDATE counter SET n = 1 {guard}")

    def check(run):
        assert counter.value == 2

    found = finds_a_race(race, [lambda: submit("")], check)
    assert found.schedule.startswith("v2.1.")
    with pytest.raises(RaceFound) as again:
        race.replay(found.schedule, [lambda: submit("")], check)
    assert again.value.schedule == found.schedule
    assert race.explore([lambda: submit("WHERE n = 0")], check, budget=60).complete


@pytest.mark.slow
def test_so_can_one_that_is_two_seconds_away(race, counter):
    def submit():
        threading.Timer(2, counter.run, ["UPDATE counter SET n = 2"]).start()
        counter.run("UPDATE counter SET n = 1")

    finds_a_race(race, [submit], lambda run: counter.value == 2)


def test_a_watchdog_is_not_made_to_fire(race, counter):
    fired = []

    def guarded():
        watchdog = threading.Timer(1, fired.append, [True])
        watchdog.start()
        counter.locked()
        watchdog.cancel()

    assert race.explore([guarded] * 2, lambda run: not fired).complete


def test_a_worker_that_looks_in_memory_on_a_timer(race, counter):
    jobs = queue.SimpleQueue()

    def request():
        with counter.pool.connection() as conn:
            conn.execute("UPDATE counter SET n = 1")
            jobs.put(1)

    def work():
        if not jobs.empty() and jobs.get():
            counter.run("UPDATE counter SET n = 2 WHERE n = 1")

    with every(0.03, work):
        finds_a_race(race, [request], lambda run: counter.value == 2)


def test_a_poller_can_act_between_an_actors_steps(race, race_db, counter):
    race_db.execute("CREATE TABLE orders (paid bool)")

    def order():
        counter.run("INSERT INTO orders VALUES (false)")
        counter.run("UPDATE orders SET paid = true")

    def check(run):
        assert race_db.execute("TABLE orders").rowcount == 2

    with every(0.01, lambda: counter.run("DELETE FROM orders WHERE NOT paid")):
        found = finds_a_race(race, [order] * 2, check)
        assert "background" in [step.actor for step in found.run.steps]
        with pytest.raises(RaceFound) as again:
            race.replay(found.schedule, [order] * 2, check)
        assert again.value.schedule == found.schedule


def test_a_heartbeat_on_the_actors_data_is_an_assumption(race, counter):
    def beating():
        with every(0.002, lambda: counter.run("SELECT max(n) FROM counter")):
            counter.locked()

    report = race.explore([beating] * 2, counter.check, timeout=0.5, budget=200)
    assert not report.complete
    assert "SELECT max(n) FROM counter" in str(report.assumptions[0])


def test_a_job_that_passes_through_another_process_is_done_before_the_check(race, counter):
    def work():
        while (job := broker.brpop("jobs")[1]) != b"stop":
            counter.run(f"UPDATE counter SET n = n + {int(job)}")

    with short_folder() as folder:
        command = ["redis-server", "--port", "0", "--unixsocket", folder / "s", "--save", ""]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            wait_until((folder / "s").exists)
            broker, worker = (
                redis.Redis(unix_socket_path=str(folder / "s")),
                threading.Thread(target=work),
            )
            worker.start()
            try:
                actors = [lambda: counter.run("TABLE counter") or broker.lpush("jobs", 1)] * 2
                assert race.explore(actors, counter.check, budget=200).complete
            finally:
                broker.lpush("jobs", "stop")
                worker.join()
                server.terminate()


class TestBuilds:
    @pytest.fixture
    def deploy(self, orchestrator):
        with httpx.Client(trust_env=False) as client:
            yield lambda app="shop": client.post(orchestrator.url, json={"app": app})

    def test_others_can_run_after_it(self, race, counter, deploy):
        actors = [lambda: deploy() and counter.racy(), counter.atomic]
        found = finds_a_race(race, actors, counter.check)
        with pytest.raises(RaceFound) as again:
            race.replay(found.schedule, actors, counter.check)
        assert again.value.schedule == found.schedule

    def test_so_can_the_builder_of_another_app(self, race, counter, deploy):
        actors = [lambda: deploy("a") and counter.racy(), lambda: counter.atomic() or deploy("b")]
        finds_a_race(race, actors, counter.check)

    def test_it_outlasts_a_rival_that_waits_for_a_bystander(
        self, race, counter, orchestrator, deploy
    ):
        def publish():
            with counter.pool.connection() as conn:
                won = conn.execute("UPDATE counter SET n = 1 WHERE n = 0").rowcount
            if won and deploy():
                counter.run("UPDATE counter SET n = 0")

        actors = [publish, lambda: publish(), lambda: counter.run("LOCK counter")]
        assert race.explore(actors, lambda run: len(orchestrator.deploys) == 1).complete

    @pytest.mark.parametrize("method", ["explore", "burst"])
    def test_it_outlasts_a_rival_that_sleeps(self, race, counter, orchestrator, deploy, method):
        def publish(pause):
            threading.Event().wait(pause)
            with counter.pool.connection() as conn:
                won = conn.execute("UPDATE counter SET n = 1 WHERE n = 0").rowcount
            if won and deploy():
                counter.run("UPDATE counter SET n = 0")

        size = {"explore": {"budget": 25}, "burst": {"rounds": 2}}[method]
        actors = [lambda: publish(0), lambda: publish(0.3 if method == "burst" else 0.03)]
        getattr(race, method)(actors, lambda run: len(orchestrator.deploys) == 1, **size)


class TestNoFalseAlarm:
    @pytest.mark.parametrize("make", [threading.Lock, threading.Semaphore])
    def test_a_mutex_with_a_short_timeout(self, race, counter, make):
        mutex = make()

        def work():
            counter.run("TABLE counter")
            assert mutex.acquire(timeout=0.01)
            try:
                counter.run("SELECT pg_sleep(0.002)")
                counter.racy()
            finally:
                mutex.release()

        assert race.explore([work] * 2, counter.check, budget=80).switches >= 1

    def test_the_same_on_an_event_loop(self, race, counter):
        mutex = asyncio.Lock()

        async def work():
            await asyncio.wait_for(mutex.acquire(), 0.01)
            try:
                await asyncio.to_thread(counter.run, "SELECT pg_sleep(0.015)")
                await asyncio.to_thread(counter.racy)
            finally:
                mutex.release()

        report = race.explore([work] * 2, counter.check)
        assert "a timeout fired while others were held" in report.summary

    def test_a_race_behind_such_a_mutex_is_still_found(self, race, counter):
        mutex = threading.Lock()

        def work():
            with counter.pool.connection() as conn:
                (n,) = conn.execute("TABLE counter").fetchone()
            if mutex.acquire(timeout=0.01):
                counter.run(f"UPDATE counter SET n = {n + 1}")
                mutex.release()
                return 1

        finds_a_race(race, [work] * 2, lambda run: counter.value == run.results.count(1))

    def test_a_queue_for_a_lock_is_no_deadlock(self, race, race_db, send, counter):
        race_db.execute("CREATE TABLE prices (p int)")
        read, write = "TABLE prices", "UPDATE counter SET n = n + 1"
        quick = {"autocommit": False, "options": "-c deadlock_timeout=50"}
        actors = [send(*s, **quick) for s in [(write, read), (read, write), ["TRUNCATE prices"]]]
        race.replay("v1.3.a2b2c2ab.0000", actors, anything)

    def test_keys_that_chance_orders(self, race, race_db, counter):
        race_db.execute("CREATE TABLE jobs (id uuid DEFAULT gen_random_uuid(), who text)")
        first = "SELECT id FROM jobs WHERE who IS NULL ORDER BY id LIMIT 1 FOR UPDATE"

        def work(who):
            counter.run("INSERT INTO jobs DEFAULT VALUES")
            counter.run(f"UPDATE jobs SET who = '{who}' WHERE id = ({first})")

        def check(run):
            assert race_db.execute("SELECT count(who) FROM jobs").fetchone() == (2,)

        assert race.explore([lambda: work("a"), lambda: work("b")], check).complete

    @pytest.mark.parametrize("style", ["threads", "tasks"])
    def test_an_actor_with_work_in_no_fixed_order(self, race, race_db, counter, style):
        reads = [f"SELECT {column}(n) FROM counter" for column in ("min", "max")]

        def on_threads(last):
            with ThreadPoolExecutor() as workers:
                list(workers.map(counter.run, reads))
            last()

        async def read(sql):
            async with await psycopg.AsyncConnection.connect(race_db.dsn, autocommit=True) as conn:
                await conn.execute(sql)

        async def on_tasks(last):
            await asyncio.gather(*map(read, reads))
            await asyncio.to_thread(last)

        work = on_threads if style == "threads" else on_tasks
        finds_a_race(race, [lambda: work(counter.racy), counter.racy], counter.check)
        actors = [lambda: work(counter.atomic), counter.atomic]
        assert race.explore(actors, counter.check, budget=100).switches >= 1
