"""Crashes, freezes and lost replies, as part of the search."""

import httpx
import psycopg
import pytest

from pytest_publishrace import RaceFound


def fails_and_replays(race, actors, check, fault):
    assert race.explore(actors, check=check).complete
    with pytest.raises(RaceFound, match=fault) as found:
        race.explore(actors, check=check, faults=[fault])
    assert found.value.run.fault.kind == fault
    assert [step.kind for step in found.value.run.steps].count("fault") == 1
    with pytest.raises(RaceFound) as again:
        race.replay(found.value.schedule, actors, check=check)
    assert again.value.schedule == found.value.schedule
    return found.value.run


def test_a_dead_actors_handlers_change_nothing(race, counter):
    def borrow():
        counter.atomic()
        try:
            counter.run("TABLE counter")
        finally:
            counter.run("UPDATE counter SET n = n - 1")

    def check(run):
        assert counter.value == 0

    run = fails_and_replays(race, [borrow] * 2, check, "crash")
    assert run.results[run.fault.actor] is None


@pytest.mark.parametrize("autocommit", [False, True])
def test_a_crash_at_each_step_frees_its_locks(race, race_db, counter, open_pool, autocommit):
    pool, deaths = open_pool(autocommit=autocommit), set()

    def work():
        with pool.connection() as conn:
            conn.execute("SELECT pg_advisory_lock(1)")
            conn.execute("UPDATE counter SET n = n + 1")
            conn.execute("SELECT pg_advisory_unlock(1)")

    def check(run):
        assert counter.value in (1, 2)
        if run.fault:
            mine = [step.kind for step in run.steps if step.actor == run.names[run.fault.actor]]
            deaths.add(len([kind for kind in mine if kind in ("sql", "commit")]))

    assert race.explore([work] * 2, check=check, faults=["crash"]).complete
    assert deaths == {0, 1, 2, 3}


def test_a_dead_actor_that_retries_for_ever_is_stopped(race, counter):
    def persist():
        while True:
            try:
                return counter.atomic()
            except psycopg.Error:
                continue

    def check(run):
        assert counter.value == 2 - bool(run.fault)

    assert race.explore([persist] * 2, check=check, faults=["crash"]).complete


def test_time_passes_while_an_actor_is_frozen(race, race_db, counter):
    race_db.execute("CREATE TABLE lease AS SELECT now() - interval '1 day' AS taken")

    def work_under_lease():
        with counter.pool.connection() as conn:
            sql = "UPDATE lease SET taken = now() WHERE taken < now() - interval '5 minutes'"
            won = conn.execute(sql).rowcount
        if won:
            counter.atomic()

    def check(run):
        assert counter.value == 1

    fails_and_replays(race, [work_under_lease] * 2, check, "freeze")


def test_a_retry_after_a_lost_commit_does_it_twice(race, counter):
    def retry():
        try:
            counter.atomic()
        except psycopg.OperationalError:
            counter.atomic()

    fails_and_replays(race, [retry] * 2, counter.check, "lost_commit")
    assert counter.value == 0


def test_a_retry_after_a_lost_reply_deploys_twice(race, counter, orchestrator):
    with httpx.Client() as client:

        def deploy(app):
            counter.run("TABLE counter")
            try:
                client.post(orchestrator.url, json={"app": app})
            except httpx.TransportError:
                client.post(orchestrator.url, json={"app": app})

        def check(run):
            assert len(orchestrator.deploys) == 2

        fails_and_replays(race, [lambda: deploy("a"), lambda: deploy("b")], check, "lost_reply")
