"""Races that Postgres's locks do not show."""

import itertools
import random
from datetime import timedelta

import pytest

from tests.verdicts.conftest import anything, finds_a_race


class Shop:
    def __init__(self, counter):
        self.counter, self.cache = counter, {}

    def sql(self, text):
        with self.counter.pool.connection() as conn:
            return conn.execute(text).fetchone()[0]

    def read(self):
        if "n" not in self.cache:
            self.cache.setdefault("n", self.sql("TABLE counter"))

    def write(self):
        self.sql("UPDATE counter SET n = n + 1 RETURNING n")
        self.cache.pop("n", None)

    def is_fresh(self, run):
        assert self.cache.get("n", self.counter.value) == self.counter.value


@pytest.fixture
def shop(counter, open_pool):
    counter.pool = open_pool(autocommit=True)
    return Shop(counter)


@pytest.mark.parametrize("prune", [True, False])
def test_a_warm_cache_and_two_writers(race, shop, prune):
    actors, warm = [shop.write, shop.read, shop.write], lambda: shop.cache.update(n=0)
    finds_a_race(race, actors, shop.is_fresh, reset=warm, prune=prune)


def test_a_second_reader_does_not_hide_a_stale_fill(race, shop):
    finds_a_race(race, [shop.read, shop.write, shop.read], shop.is_fresh, reset=shop.cache.clear)


def test_a_miss_that_is_cached(race, race_db, send, value):
    race_db.execute("CREATE TABLE users (id int)")
    cache = {}

    def look_up():
        cache["found"] = bool(send("TABLE users")())

    def sign_up():
        send("INSERT INTO users VALUES (1)")()
        cache.clear()

    finds_a_race(race, [look_up, sign_up], lambda run: cache.get("found", True), reset=cache.clear)


def test_a_global_that_is_saved_and_restored(race, counter):
    state = {}

    def handle():
        with counter.pool.connection() as conn:
            conn.execute("TABLE counter")
            old, state["admin"] = state.get("admin", False), True
            conn.execute("SELECT n FROM counter")
            state["admin"] = old

    finds_a_race(race, [handle] * 2, lambda run: not state["admin"], reset=state.clear)


def test_the_order_of_the_clock_across_tables(race, race_db, send):
    for table in "abcd":
        race_db.execute(f"CREATE TABLE {table} (at timestamptz DEFAULT now())")
    actors = [send(*(f"INSERT INTO {t} DEFAULT VALUES" for t in two)) for two in ("ac", "bd")]
    alternate = "SELECT FROM a, b, c, d WHERE a.at < b.at AND b.at < c.at AND c.at < d.at"
    finds_a_race(race, actors, lambda run: not race_db.execute(alternate).rowcount)


def test_a_handler_in_a_do_block_hides_its_locks(race, race_db, send, monkeypatch):
    monkeypatch.setattr("pytest_publishrace.engine.budget.SPARE_STEPS", 0)
    race_db.execute("CREATE TABLE slot (k int); CREATE TABLE seen (what text)")
    probe = """DO $$ BEGIN
        BEGIN PERFORM 1 / (SELECT count(*) FROM slot); RAISE EXCEPTION 'taken';
        EXCEPTION WHEN division_by_zero THEN INSERT INTO seen VALUES ('free');
                  WHEN raise_exception THEN INSERT INTO seen VALUES ('taken'); END; END $$"""

    def check(run):
        seen = [what for (what,) in race_db.execute("SELECT what FROM seen ORDER BY ctid")]
        assert seen != ["free", "taken", "free"]

    holder = send("INSERT INTO slot VALUES (1)", "DELETE FROM slot")
    finds_a_race(race, [holder, send(*[probe] * 3, autocommit=False)], check)


@pytest.mark.parametrize("start", ["'2020-01-01'", "date_trunc('day', now())"])
def test_with_no_check_a_stored_time_is_compared(race, race_db, open_pool, start):
    race_db.execute(f"CREATE TABLE plan AS SELECT {start}::timestamptz AS ends, now() AS touched")
    pool = open_pool()

    def renew(lock):
        with pool.connection() as conn:
            (ends,) = conn.execute(f"SELECT ends FROM plan {lock}").fetchone()
            conn.execute("UPDATE plan SET ends = %s, touched = now()", [ends + timedelta(days=30)])

    assert "plan.ends" in str(finds_a_race(race, [lambda: renew("")] * 2))
    assert race.explore([lambda: renew("FOR UPDATE")] * 2).complete


def test_with_no_check_a_coarse_clock_is_no_race(race, race_db, counter):
    """Such as the signed time in a session. Here it ticks after each number of runs in turn."""
    race_db.execute("CREATE TABLE sessions (data text)")
    for period in range(2, 9):
        runs, now = itertools.count(), [0]

        def log_in(now=now):
            counter.run("TABLE sessions")
            counter.run(f"INSERT INTO sessions VALUES ('user:t{'abcdefghijklmnop'[now[0]]}x')")

        def tick(runs=runs, now=now, period=period):
            now[0] = next(runs) // period

        race.explore([log_in] * 2, reset=tick, budget=30)


def test_with_no_check_a_wide_row_shows_the_column_that_differs(race, race_db, counter):
    for number in range(24):
        race_db.execute(f"ALTER TABLE counter ADD a_long_name_{number} text DEFAULT 'some value'")
        if number == 11:
            race_db.execute("ALTER TABLE counter ADD sold int DEFAULT 0")

    def sell():
        with counter.pool.connection() as conn:
            (sold,) = conn.execute("SELECT sold FROM counter").fetchone()
            conn.execute("UPDATE counter SET sold = %s", [sold + 1])

    assert "sold=2" in str(finds_a_race(race, [sell] * 2))


@pytest.mark.parametrize("where", ["the database", "a view", "the application"])
def test_a_random_pick_is_pointed_out(race, race_db, counter, where):
    race_db.execute("""
        CREATE TABLE vouchers AS SELECT id, false AS used FROM generate_series(1, 900) id;
        CREATE VIEW shuffled AS SELECT id FROM vouchers ORDER BY md5(gen_random_uuid()::text)""")
    picks = {
        "the database": "SELECT id FROM vouchers ORDER BY random()",
        "a view": "TABLE shuffled",
    }

    def take():
        with counter.pool.connection() as conn:
            pick = conn.execute(f"{picks.get(where, 'TABLE vouchers')} LIMIT 1").fetchone()[0]
            pick = pick if where in picks else random.randint(1, 900)
            conn.execute("UPDATE vouchers SET used = true WHERE id = %s", [pick])

    assert "chance has a part" in race.explore([take] * 2, anything, budget=40).summary
