"""Commands as steps."""

from datetime import timedelta

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg_pool import ConnectionPool

from tests.redis.helpers import found, worker


@pytest.fixture
def pool(race_db):
    race_db.execute("CREATE TABLE bands (id int PRIMARY KEY, name text)")
    race_db.execute("INSERT INTO bands VALUES (1, 'old')")
    with ConnectionPool(race_db.dsn, kwargs={"autocommit": True}) as pool:
        pool.wait()
        yield pool


@pytest.mark.parametrize("fixed", [False, True])
def test_a_race_between_two_commands(race, pool, kv, fixed):
    def name():
        if (cached := kv.get("band:1")) is not None:
            return cached
        with pool.connection() as conn:
            (value,) = conn.execute("SELECT name FROM bands WHERE id = 1").fetchone()
        if fixed:
            kv.set("band:1", value)
            if kv.exists("changed:1"):
                kv.delete("band:1")
        elif not kv.exists("changed:1"):
            kv.set("band:1", value)
        return value

    def rename():
        with pool.connection() as conn, conn.transaction():
            conn.execute("UPDATE bands SET name = 'new' WHERE id = 1")
            kv.set("changed:1", 1, ex=600)
            kv.delete("band:1")

    def check(run):
        assert name() == "new"

    actors = {"reader": name, "editor": rename}
    if fixed:
        assert race.explore(actors, check).complete
    else:
        assert "Redis: EXISTS changed:1" in str(found(race.explore, actors, check))


def counted(kv):
    def check(run):
        assert kv.get("n") == "2"

    return check


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_lost_update_shows_without_a_check_and_replays(race, race_redis, protocol):
    with redis.Redis.from_url(f"{race_redis.url}/3", protocol=protocol) as kv:
        actors = [lambda: kv.set("n", int(kv.get("n") or 0) + 1)] * 2
        first = found(race.explore, actors)
        assert "Redis gained the row" in str(first)
        assert found(race.replay, first.schedule, actors).schedule == first.schedule


def test_watch_and_a_script_are_safe(race, kv):
    def add(pipe):
        n = int(pipe.get("n") or 0)
        pipe.multi()
        pipe.set("n", n + 1)

    script = kv.register_script("redis.call('set', 'n', (redis.call('get', 'n') or 0) + 1)")
    assert race.explore([lambda: kv.transaction(add, "n")] * 2, counted(kv)).complete
    assert race.explore([lambda: script()] * 2, counted(kv)).complete


@pytest.mark.parametrize("transaction", [False, True])
def test_only_a_transaction_makes_a_pipeline_atomic(race, kv, transaction):
    def check(run):
        assert run.results[1] in ([None, None], ["1", "1"])

    actors = [
        lambda: kv.pipeline(transaction).set("a", 1).set("b", 1).execute(),
        lambda: kv.mget("a", "b"),
    ]
    if transaction:
        assert race.explore(actors, check).complete
    else:
        found(race.explore, actors, check)


def test_commands_on_other_keys_do_not_conflict(race, kv):
    def orders(other):
        actors = [lambda k=key: [kv.incr(k) for _ in range(5)] for key in ("a", other)]
        report = race.explore(actors, lambda run: None, budget=300)
        assert report.complete
        return report.schedules

    assert orders("b") < 126 <= orders("a")  # the orders of two twins


def test_keys_that_are_new_in_each_run_still_conflict(race, kv):
    made = iter(range(10**6))

    def reset():
        kv.set("current", f"job:{next(made)}")

    def write():
        key = kv.get("current")
        for value in "abcd":
            kv.set(key, value)

    def read():
        key = kv.get("current")
        return [kv.get(key) for _ in range(4)]

    def check(run):
        assert run.results[1] != list("abcd")

    found(race.explore, [write, read], check, reset=reset)


def test_every_kind_of_key_is_restored(race, race_redis, kv):
    kv.set("text", "a", ex=100)
    kv.rpush("list", 1, 2)
    kv.hset("hash", "f", 1)
    kv.xadd("stream", {"f": 1})
    before = {key: race_redis.execute("DUMP", key) for key in kv.scan_iter()}

    def change():
        kv.pipeline().lpop("list").persist("text").xadd("stream", {"g": 2}).sadd("set", 1).execute()

    def check(run):
        assert (kv.xlen("stream"), kv.hget("hash", "f")) == (2, "2")

    race.explore([change, lambda: kv.eval("redis.call('hincrby', 'hash', 'f', 1)", 0)], check)
    assert {key: race_redis.execute("DUMP", key) for key in kv.scan_iter()} == before
    assert 90 < kv.ttl("text") <= 100


def test_advance_ages_expiries(race_redis, kv):
    kv.pipeline().set("short", 1, ex=30).set("long", 1, ex=100).set("always", 1).execute()
    race_redis.advance(timedelta(seconds=60))
    assert (kv.ttl("short"), kv.ttl("always")) == (-2, -1)
    assert 30 < kv.ttl("long") <= 40


def test_a_crash_leaves_a_lock_behind(race, kv):
    def work():
        if kv.set("lock", 1, nx=True):
            try:
                kv.incr("n")
            finally:
                kv.delete("lock")

    def check(run):
        assert not kv.exists("lock")

    assert "dies here" in str(found(race.explore, [work] * 2, check, faults=["crash"]))


def test_a_lost_reply_makes_a_retry_count_twice(race, race_redis):
    retry = redis.retry.Retry(redis.backoff.NoBackoff(), 1)
    with redis.Redis.from_url(race_redis.url, decode_responses=True, retry=retry) as kv:
        found(race.explore, [lambda: kv.incr("n")] * 2, counted(kv), faults=["lost_reply"])


def test_a_burst_finds_a_lost_update(race, kv):
    found(race.burst, [lambda: kv.set("n", int(kv.get("n") or 0) + 1)] * 2, counted(kv), 4)


def queue_of(kind, kv):
    """How to take a job, and how to give one."""
    if kind == "list":
        return lambda: (kv.brpop("jobs", 1) or [None])[-1], lambda job: kv.lpush("jobs", job)
    if kind == "stream":
        kv.xgroup_create("jobs", "workers", mkstream=True)
        return (
            lambda: kv.xreadgroup("workers", "one", {"jobs": ">"}, 1, 0)[0][1][0][1]["job"],
            lambda job: kv.xadd("jobs", {"job": job}),
        )
    subscriber = kv.pubsub()
    subscriber.subscribe("jobs")
    messages = subscriber.listen()
    next(messages)
    return lambda: next(messages)["data"], lambda job: kv.publish("jobs", job)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("kind", ["list", "stream", "channel"])
def test_a_worker_can_run_before_its_producer_commits(race, race_db, race_redis, pool, kind, fixed):
    kv = redis.Redis.from_url(race_redis.url, decode_responses=True, protocol=2)
    take, give = queue_of(kind, kv)

    def handle(job):
        with pool.connection() as conn:
            conn.execute("UPDATE bands SET name = 'done' WHERE id = %s", [job])

    def produce():
        with pool.connection() as conn, conn.transaction():
            conn.execute("INSERT INTO bands VALUES (2, 'new')")
            if not fixed:
                give("2")
        if fixed:
            give("2")

    def check(run):
        assert race_db.execute("SELECT name FROM bands WHERE id = 2").fetchone() == ("done",)

    with kv, worker(take, handle, lambda: give("stop")):
        if fixed:
            assert race.explore([produce, lambda: kv.get("other")], check).complete
        else:
            found(race.explore, [produce], check)


def test_an_actor_waits_for_a_push_or_for_its_timeout(race, kv):
    def check(run):
        assert sorted(run.results[:2], key=bool) == [None, ["jobs", "a"]]

    def take():
        return (job := kv.blpop("jobs", 0.02)) and list(job)

    actors = [take, take, lambda: kv.rpush("jobs", "a")]
    assert race.explore(actors, check).complete
    race.burst(actors[1:], rounds=2)
    race.burst([take, lambda: kv.get("jobs")], rounds=2)


def test_a_wait_that_nobody_ends_is_reported(race, kv):
    with pytest.raises(AssertionError, match="Nobody can move"):
        race.explore([lambda: kv.blpop("jobs"), lambda: kv.get("a")], timeout=0.2)


def test_a_worker_outlives_a_producer_that_crashes(race, kv):
    take, give = queue_of("list", kv)

    def produce():
        kv.pipeline().set("pushed", 1).lpush("jobs", "a").execute()
        kv.set("answered", 1)

    def check(run):
        assert kv.get("done") == kv.get("pushed")

    with worker(take, lambda job: kv.incr("done"), lambda: give("stop")):
        assert race.explore([produce], check, faults=["crash"]).complete


def test_two_workers_race_each_other(race, kv):
    take, give = queue_of("list", kv)

    def add(job):
        kv.set("n", int(kv.get("n") or 0) + 1)

    def stop():
        kv.lpush("jobs", "stop", "stop")

    with worker(take, add, stop):
        assert race.explore([lambda: give("a"), lambda: give("b")], counted(kv)).complete
        with worker(take, add, stop):
            found(race.explore, [lambda: kv.lpush("jobs", "a", "b")], counted(kv))


@settings(max_examples=3, database=None, derandomize=True)
@given(st.integers(1, 9))
def test_each_example_begins_afresh(race, race_redis, start):
    assert race_redis.execute("INCRBY", "start", start) == start
    with redis.Redis.from_url(race_redis.url) as kv:
        assert race.explore([lambda: kv.incr("n"), lambda: kv.get("other")]).complete
