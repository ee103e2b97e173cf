"""A pass must have proved something, and a failure must be what it says."""

import itertools
import threading
import time

import psycopg
import pytest

from pytest_publishrace import (
    Inconclusive,
    PublishraceError,
    RaceFound,
    SerialFailure,
    Unrepeatable,
)


def anything(run):
    pass


@pytest.fixture(params=["explore", "burst"])
def either(request, race):
    return getattr(race, request.param)


def test_the_first_failure_is_the_simplest_and_leaves_no_trace(race, counter):
    with pytest.raises(RaceFound, match=r"assert [12] == 3") as found:
        race.explore([counter.racy] * 3, check=counter.check)
    assert sum(step.forced for step in found.value.run.steps) == 1
    assert found.value.run.steps[0].where.startswith("race/conftest.py:")
    assert counter.value == 0


def test_a_race_that_needs_four_switches(race, race_db, open_pool):
    race_db.execute("CREATE TABLE log (id serial, who text)")
    pool = open_pool(autocommit=True)

    def write(who):
        with pool.connection() as conn:
            return [conn.execute("SELECT nextval('log_id_seq')").fetchone()[0] for _ in range(3)]

    def check(run):
        assert run.results[0] != [1, 3, 5] or run.results[1] != [2, 4, 6]

    with pytest.raises(RaceFound, match="4 forced switches"):
        race.explore([lambda: write("a"), lambda: write("b")], check=check)


def test_no_sql_is_an_error(either, counter):
    with pytest.raises(Inconclusive, match="No SQL reached the proxy"):
        either([lambda: counter.value] * 2, check=anything)


def test_an_actor_that_bypasses_the_proxy_is_an_error(race, race_db, counter):
    with race_db.connect() as direct, pytest.raises(Inconclusive, match="from actor B"):
        race.explore([counter.racy, lambda: direct.execute("TABLE counter")], check=anything)


def test_a_budget_too_small_for_one_switch_is_an_error(race, counter):
    with pytest.raises(Inconclusive, match="budget of 2 runs"):
        race.explore([counter.locked] * 3, check=counter.check, budget=2)


def test_a_budget_that_ends_later_says_how_far_it_got(race, counter):
    def thrice():
        for _ in range(3):
            counter.atomic()

    report = race.explore([thrice] * 2, check=anything, budget=25)
    assert (report.schedules, report.complete) == (25, False)
    assert f"every order with up to {report.switches} forced switch" in report.summary


def test_an_application_that_changes_its_mind_is_an_error(race, counter):
    calls = itertools.count()

    def fickle():
        for _ in range(next(calls) % 3):
            counter.run("TABLE counter")
        counter.atomic()

    with pytest.raises(Inconclusive, match="would not follow"):
        race.explore([fickle] * 2, check=counter.check)


def test_a_write_that_only_the_first_run_makes_is_an_error(race, counter):
    done = []

    def once():
        counter.run("TABLE counter")
        if not done:
            counter.atomic()
            done.append(True)

    with pytest.raises(Inconclusive, match="Only the first run"):
        race.explore([once] * 2, check=anything)


def test_what_a_driver_asks_of_each_new_connection_is_no_step(race, counter):
    greeted = set()

    def work():
        with counter.pool.connection() as conn:
            if conn not in greeted:
                greeted.add(conn)
                conn.execute("SELECT count(*) FROM pg_type")
            conn.execute("UPDATE counter SET n = n + 1")

    counter.pool.resize(12)
    counter.pool.wait()
    assert race.explore([work] * 2, check=counter.check).complete


def test_a_ping_on_some_check_outs_is_no_step(race, race_db, open_pool, counter):
    pool, turns = open_pool(autocommit=True), itertools.count()

    def work():
        with pool.connection() as conn:
            if next(turns) % 3:
                conn.execute("SELECT 1")
            conn.execute("UPDATE counter SET n = n + 1")

    assert "not pruned" not in race.explore([work] * 2, check=counter.check).summary


def test_a_check_that_fails_without_overlap_is_not_called_a_race(race, counter):
    def first_wins(run):
        assert counter.value == 1

    actors = [
        lambda: counter.run("UPDATE counter SET n = 5"),
        lambda: counter.run("UPDATE counter SET n = 1"),
    ]
    with pytest.raises(SerialFailure, match="one after another"):
        race.explore(actors, check=first_wins)


def test_state_that_builds_up_is_not_called_a_race(race, counter):
    calls = []

    def check(run):
        calls.append(run)
        assert len(calls) < 3

    with pytest.raises(SerialFailure, match="reset="):
        race.explore([counter.locked] * 2, check=check)


def test_a_failure_that_does_not_repeat_says_so(race, counter):
    runs = itertools.count()

    def check(run):
        assert next(runs) != 2

    with pytest.raises(Unrepeatable):
        race.explore([counter.locked] * 2, check=check)


def test_a_check_that_returns_false_fails(either, counter):
    with pytest.raises(RaceFound, match="returned False"):
        either([counter.atomic] * 2, check=lambda run: counter.value == 7)


def test_an_actor_that_raises_is_named(either, counter):
    def broken():
        counter.atomic()
        raise KeyError("slug")

    with pytest.raises(RaceFound, match=r"(?s)Actor bad raised.*in broken.*KeyError: 'slug'"):
        either({"good": counter.atomic, "bad": broken}, check=anything)


def spin():
    while True:
        pass


def nap():
    time.sleep(3600)


def wait():
    threading.Event().wait()


@pytest.mark.parametrize("forever", [spin, nap, wait])
def test_an_actor_that_never_ends_is_named(either, counter, forever):
    def hang():
        with counter.pool.connection() as conn:
            conn.execute("UPDATE counter SET n = 9")
            forever()

    counter.pool.resize(6)
    with pytest.raises(RaceFound, match=rf"(?s)Actor bad .*in {forever.__name__}"):
        either({"bad": hang, "good": counter.atomic}, check=anything, timeout=0.1)
    assert counter.value == 0


@pytest.mark.parametrize(
    "sql", ["TABLE counter", "UPDATE counter SET n = n + 1", "SELECT pg_sleep(99)"]
)
def test_statements_without_end_are_stopped(either, counter, sql):
    def stream():
        while True:
            counter.run(sql)

    with pytest.raises(RaceFound, match="Actor bad"):
        either({"bad": stream, "good": counter.atomic}, check=anything, timeout=0.15)
    assert counter.value == 0


def test_uncommitted_set_up_is_an_error(race, race_db, counter):
    with psycopg.connect(race_db.dsn) as conn:
        conn.execute("CREATE TABLE t (n int)")
        with pytest.raises(PublishraceError, match="Commit the set-up"):
            race.explore([lambda: conn.execute("TABLE t")] * 2, check=anything)
        assert "uncommitted changes" in race.explore([counter.atomic] * 2, check=anything).summary


def test_postgres_dying_is_an_error(either, race_db, counter):
    def kill(run):
        race_db.execute(
            "SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )

    with pytest.raises(PublishraceError, match="connection"):
        either([counter.atomic] * 2, check=kill)


@pytest.mark.parametrize(
    ("method", "actors", "options", "message"),
    [
        ("burst", [print] * 257, {}, "2 to 256 actors, not 257"),
        ("burst", [print], {}, "2 to 256 actors, not 1"),
        ("explore", [print] * 9, {}, "1 to 8 actors, not 9"),
        ("explore", [print, None], {}, "Actor B is not callable"),
        ("explore", print, {}, "a list or a dict"),
        ("burst", [print] * 2, {"rounds": 0}, "`rounds`"),
        ("explore", [print] * 2, {"budget": 0}, "`budget`"),
        ("explore", [print] * 2, {"timeout": -1}, "`timeout`"),
        ("explore", [print] * 2, {"check": True}, "`check`"),
        ("explore", [print] * 2, {"faults": ["fire"]}, "Unknown fault 'fire'"),
        ("explore", [print] * 2, {"faults": ["crash"]}, "need a `check`"),
    ],
)
def test_bad_arguments_are_named(race, method, actors, options, message):
    with pytest.raises(PublishraceError, match=message):
        getattr(race, method)(actors, **options)


def test_what_no_order_can_reach_is_pointed_out(race, race_db, counter):
    race_db.execute("""
        CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM FROM counter; PERFORM FROM counter; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON counter INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION look();
    """)

    def work():
        with counter.pool.connection() as conn:
            conn.execute("SET LOCAL lock_timeout = '1min'")
            conn.execute("UPDATE counter SET n = n + 1")

    summary = race.explore([work] * 2, check=counter.check).summary
    assert "was one step" in summary
    assert "lock_timeout" in summary


def test_sql_that_only_the_first_run_sends_is_no_race(race, counter):
    cache = []

    def cached():
        if not cache:
            cache.append(counter.run("TABLE counter"))

    with pytest.raises(Inconclusive, match="No SQL"):
        race.explore([cached] * 2, check=anything)
