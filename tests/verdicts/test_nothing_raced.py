"""A race that could not have failed does not pass as complete."""

from contextlib import suppress

import psycopg
import pytest

from pytest_publishrace import Inconclusive, PublishraceError, RaceFound
from tests.verdicts.conftest import anything, finds_a_race

RIGHT = "SELECT n = 2 FROM counter"


def generator(db):
    assert db.execute(RIGHT).fetchone()[0]
    yield


async def async_generator(db):
    assert db.execute(RIGHT).fetchone()[0]
    yield


@pytest.mark.parametrize(
    "check",
    [
        generator,
        async_generator,
        lambda db: (right for (right,) in db.execute(RIGHT)),
        lambda db: map(bool, db.execute(RIGHT)),
        lambda db: db.execute(RIGHT),
        lambda db: db.execute(RIGHT).fetchone,
    ],
    ids=["generator", "async generator", "no all()", "map", "cursor", "not called"],
)
def test_a_check_that_is_always_true_is_refused(race, race_db, counter, check):
    with pytest.raises(PublishraceError, match="true whatever happened"):
        race.explore([counter.racy] * 2, lambda run: check(race_db))


@pytest.mark.parametrize(
    "check",
    [
        lambda db: db.execute(RIGHT).fetchone(),
        lambda db: db.execute(RIGHT).fetchall(),
        lambda db: db.execute("SELECT count(*) FROM counter WHERE n = 2").fetchone(),
        lambda db: (db.execute(RIGHT).fetchone()[0], "lost update"),
        lambda db: {"right": db.execute(RIGHT).fetchone()[0]},
    ],
    ids=["row", "rows", "count", "with a message", "dict"],
)
def test_a_false_in_a_container_fails(race, race_db, counter, check):
    assert "returned" in str(finds_a_race(race, [counter.racy] * 2, lambda run: check(race_db)))


@pytest.mark.parametrize("method", ["explore", "burst"])
def test_an_exception_that_is_falsy_fails(race, counter, method):
    class Errors(Exception):
        def __len__(self):
            return 0

    def work():
        counter.atomic()
        raise Errors

    with pytest.raises(RaceFound, match="Errors"):
        getattr(race, method)([work] * 2, anything)


class TestRedemption:
    """The application turns each error into a status, as any web framework does."""

    @pytest.fixture(autouse=True)
    def schema(self, race_db):
        race_db.execute("CREATE TABLE redemptions (n int); CREATE TABLE users (id int)")

    def redeem(self, dsn, table="redemptions"):
        with suppress(psycopg.Error), psycopg.connect(dsn) as conn:
            if not conn.execute(f"SELECT FROM {table}").rowcount:
                conn.execute(f"INSERT INTO {table} VALUES (1)")

    @pytest.mark.parametrize("method", ["explore", "burst"])
    def test_every_statement_fails(self, race, race_db, method):
        with pytest.raises(Inconclusive, match=r"Every statement failed.*42P01"):
            getattr(race, method)([lambda: self.redeem(race_db.dsn, "missing")] * 2, anything)

    def test_the_racing_statement_fails(self, race, race_db, send):
        actors = [lambda: send("TABLE users")() or self.redeem(race_db.dsn, "missing")] * 2
        report = race.explore(actors, anything)
        assert not report.complete
        assert "failed in every run" in report.summary

    def test_one_of_three_cannot_connect(self, race, race_db, send, tmp_path):
        dsns = race_db.dsn, f"host={tmp_path}"
        actors = [*(lambda dsn=dsn: self.redeem(dsn) for dsn in dsns), send("TABLE users")]
        report = race.explore(actors, anything, budget=60)
        assert not report.complete
        assert "actor B sent nothing" in report.summary

    def test_a_second_engine_bypasses_the_proxy(self, race, race_db, send):
        direct = psycopg.conninfo.make_conninfo(**race_db.address.keywords())
        with pytest.raises(Inconclusive, match=r"No write passed the proxy.*redemptions"):
            race.explore([lambda: send("TABLE users")() or self.redeem(direct)] * 2, anything)
        log_in = send("INSERT INTO users VALUES (1)")
        report = race.explore([lambda: log_in() or self.redeem(direct)] * 2, anything, budget=60)
        assert not report.complete
        assert "not ordered: to redemptions" in report.summary

    def test_the_actors_use_race_db(self, race, race_db, send):
        def redeem():
            send("TABLE users")()
            if not race_db.execute("TABLE redemptions").rowcount:
                race_db.execute("INSERT INTO redemptions VALUES (1)")

        with pytest.raises(Inconclusive, match=r"race_db\.execute"):
            race.explore([redeem] * 2, anything)

    @pytest.mark.parametrize("allowed", [3, 5, 8])
    def test_a_rate_limiter_switches_the_application_off(self, race, race_db, send, allowed):
        requests = []

        def limited():
            send("TABLE users")()
            requests.append(1)
            if len(requests) <= allowed:
                self.redeem(race_db.dsn)

        with pytest.raises(Inconclusive, match="made this write"):
            race.explore([limited] * 2, anything)


def test_a_lone_actor_with_nothing_beside_it_is_no_race(race, counter):
    with pytest.raises(Inconclusive, match="only actor"):
        race.explore([counter.atomic], anything)
    assert race.explore([counter.atomic], anything, faults="crash").complete
